"""Reading a cluster's roles and bindings.

The names of a cluster's roles, without their rules.
"""

from typing import Any, TypedDict, cast
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from tokenherd.concurrency import for_each
from tokenherd.kube.client import LIST_TIMEOUT, decoded
from tokenherd.kube.decoding import decode_list
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.objects import Json

PAGE_SIZE = 5000

_ROOT = f"/apis/{RBAC_GROUP}/v1"
_KINDS = ("RoleBinding", "ClusterRoleBinding", "Role", "ClusterRole")
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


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


class _Position(Struct):
    next_page: str = field(default="", name="continue")


class _Page(Struct):
    metadata: _Position
    items: list[_Object] | None = None


async def read_rbac(transport: Transport) -> list[Json]:
    """Every Role, ClusterRole and binding, each with its `kind`. It takes cluster-wide `list` on them."""
    objects: list[Json] = []

    async def read(kind: str) -> None:
        params = {"limit": str(PAGE_SIZE)}
        while True:
            path = f"{_ROOT}/{kind.lower()}s"
            answer = await transport.request("GET", path, params=params, timeout=LIST_TIMEOUT)
            page = decoded(msgspec.json.Decoder(_Page).decode, answer)
            objects.extend({"kind": kind, **each} for each in page.items or ())
            if not page.metadata.next_page:
                return
            params["continue"] = page.metadata.next_page

    await for_each(_KINDS, read)
    return objects


async def read_role(transport: Transport, namespace: str, name: str) -> Json | None:
    """A ClusterRole if `namespace` is empty."""
    collection = f"namespaces/{quote(namespace, safe='')}/roles" if namespace else "clusterroles"
    answer = await _get(transport, f"{_ROOT}/{collection}", name)
    if answer is None:
        return None
    role = cast(Json, decoded(msgspec.json.Decoder(_Object).decode, answer))
    return role | {"kind": "Role" if namespace else "ClusterRole"}


async def namespace_exists(transport: Transport, name: str) -> bool:
    return await _get(transport, "/api/v1/namespaces", name) is not None


async def _get(transport: Transport, collection: str, name: str) -> bytes | None:
    if name in ("", ".", "..") or "/" in name or "%" in name:  # No object has such a name.
        return None
    try:
        return await transport.request("GET", f"{collection}/{quote(name, safe='')}")
    except ApiError as error:
        if error.status == 404 and error.is_status:
            return None
        raise


async def read_role_names(transport: Transport, namespace: str) -> frozenset[str]:
    """Every ClusterRole. Or one page of a namespace's Roles, since a tenant can make any number."""
    collection = f"namespaces/{quote(namespace, safe='')}/roles" if namespace else "clusterroles"
    path, params = f"/apis/{RBAC_GROUP}/v1/{collection}", {"limit": str(PAGE_SIZE)}
    names: set[str] = set()
    while True:
        page = decoded(
            decode_list, await transport.request("GET", path, params=params, accept=_METADATA_ONLY)
        )
        names.update(item.metadata.name for item in page.items or ())
        if namespace or not page.metadata.next_page:
            return frozenset(names)
        params["continue"] = page.metadata.next_page
