"""Which kinds an API server serves."""

from msgspec import Struct

from tokenherd.concurrency import for_each
from tokenherd.kube.errors import KubeError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.model.permissions import Kinds, Resource

# The server answers this from memory, so an aggregated API that is down neither fails it nor slows it.
_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"
_TIMEOUT = 30


class _Named(Struct):
    name: str = ""
    kind: str = ""


class _Resource(Struct, rename="camel"):
    resource: str
    scope: str = ""
    response_kind: _Named | None = None
    singular_resource: str = ""
    short_names: list[str] | None = None


class _Version(Struct):
    version: str
    resources: list[_Resource] | None = None
    freshness: str = ""


class _Group(Struct):
    metadata: _Named
    versions: list[_Version] | None = None


class _Groups(Struct):
    kind: str
    items: list[_Group] | None = None


class _Release(Struct, rename="camel"):
    git_version: str


async def _read_groups(transport: Transport) -> list[_Group]:
    """Two requests, which any authenticated caller may make."""
    groups: list[_Group] = []

    async def read(path: str) -> None:
        listing = await api.get(transport, path, _Groups, accept=_AGGREGATED, timeout=_TIMEOUT)
        if listing.kind != "APIGroupDiscoveryList":
            raise KubeError("the API server has no aggregated discovery; Kubernetes 1.30 or later has")
        groups.extend(listing.items or ())

    await for_each(("/api", "/apis"), read)
    return groups


async def read_resource_names(transport: Transport) -> list[tuple[str, str, str]]:
    """Each word that kubectl takes for a resource, with its group and plural. The core group comes first."""
    return [
        (word, group.metadata.name, each.resource)
        for group in sorted(await _read_groups(transport), key=lambda group: bool(group.metadata.name))
        for version in group.versions or ()
        for each in version.resources or ()
        for word in (each.resource, each.singular_resource or each.resource, *(each.short_names or ()))
    ]


async def read_kinds(transport: Transport) -> Kinds:
    served, unavailable = {}, set()
    for group in await _read_groups(transport):
        for version in group.versions or ():
            api_version = f"{group.metadata.name}/{version.version}".removeprefix("/")
            served[api_version] = {
                each.response_kind.kind: Resource(
                    group.metadata.name, each.resource, each.scope == "Namespaced"
                )
                for each in version.resources or ()
                if each.response_kind and each.response_kind.kind
            }
            if version.freshness == "Stale":
                unavailable.add(api_version)
    return Kinds(served, frozenset(unavailable))


async def read_version(transport: Transport) -> str:
    return (await api.get(transport, "/version", _Release)).git_version
