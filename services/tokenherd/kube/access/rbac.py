"""Reads a cluster's roles and bindings."""

from functools import partial
from typing import Any, TypedDict

from tokenherd.concurrency import for_each
from tokenherd.kube.client import LIST_TIMEOUT
from tokenherd.kube.decoding import Page, RawObject
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.objects import Json

PAGE_SIZE = 5000

_API_VERSION = f"{RBAC_GROUP}/v1"
_KINDS = ("RoleBinding", "ClusterRoleBinding", "Role", "ClusterRole")


# Fields that are not named here, such as managedFields, are skipped and never built.
class _Metadata(TypedDict, total=False):
    name: str
    namespace: str
    labels: dict[str, str] | None


class _Object(TypedDict, total=False):
    metadata: _Metadata
    rules: Any
    aggregationRule: Any
    roleRef: Any
    subjects: Any


async def read_rbac(transport: Transport) -> list[Json]:
    """Every Role, ClusterRole and binding, each with its `kind`. It takes cluster-wide `list` on them."""
    objects: list[Json] = []

    async def read(kind: str) -> None:
        path = api.collection(_API_VERSION, f"{kind.lower()}s")
        read_page = partial(api.get, transport, path, Page[_Object], timeout=LIST_TIMEOUT)
        async for page in api.pages(read_page, {"limit": str(PAGE_SIZE)}):
            objects.extend({"kind": kind, **each} for each in page.items or ())

    await for_each(_KINDS, read)
    return objects


async def read_role_names(transport: Transport, namespace: str) -> frozenset[str]:
    """Every ClusterRole. Or one page of a namespace's Roles, since a tenant can make any number."""
    names: set[str] = set()
    path = _roles_in(namespace)
    read_page = partial(api.get, transport, path, Page[RawObject], accept=api.METADATA_OR_WHOLE_LIST)
    async for page in api.pages(read_page, {"limit": str(PAGE_SIZE)}):
        names.update(item.metadata.name for item in page.items or ())
        if namespace:
            break
    return frozenset(names)


async def read_role(transport: Transport, namespace: str, name: str) -> Json | None:
    """A ClusterRole if `namespace` is empty."""
    role = await _find(transport, _roles_in(namespace), name)
    return None if role is None else {**role, "kind": "Role" if namespace else "ClusterRole"}


async def namespace_exists(transport: Transport, name: str) -> bool:
    return await _find(transport, api.collection("v1", "namespaces"), name) is not None


def _roles_in(namespace: str) -> str:
    return api.collection(_API_VERSION, "roles" if namespace else "clusterroles", namespace)


async def _find(transport: Transport, collection: str, name: str) -> _Object | None:
    if name in ("", ".", "..") or "/" in name or "%" in name:  # No object has such a name.
        return None
    return await api.find(transport, collection, name, _Object)
