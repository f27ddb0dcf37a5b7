"""One-off reads for the commands, which unlike the services may see a Secret's data."""

from typing import TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from tokenherd.kube.auth.schema import Opaque
from tokenherd.kube.client import NotServed, decoded
from tokenherd.kube.decoding import Metadata
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport
from tokenherd.model.api.managedtoken import Status
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.tokens import LEGACY_TYPE

T = TypeVar("T")

_ONLY_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class Secret(Opaque, frozen=True):
    metadata: Metadata
    data: dict[str, bytes] = msgspec.field(default_factory=dict)


class ManagedTokenState(Struct, frozen=True):
    metadata: Metadata
    status: Status = Status()


class _Any(Struct):
    metadata: Metadata


class _AnyList(Struct):
    items: list[_Any] | None = None


async def read_secret(transport: Transport, namespace: str, name: str) -> Secret | None:
    return await _read(transport, _path("/api/v1", namespace, "secrets", name), Secret)


async def read_managed_token(transport: Transport, namespace: str, name: str) -> ManagedTokenState | None:
    root = f"/apis/{MANAGED_TOKEN.api_version()}"
    return await _read(transport, _path(root, namespace, MANAGED_TOKEN.plural, name), ManagedTokenState)


async def read_metadata(transport: Transport, kind: str, namespace: str, name: str) -> Metadata | None:
    """Of a kind in the core group."""
    path = _path("/api/v1", namespace, f"{kind.lower()}s", name)
    found = await _read(transport, path, _Any, _ONLY_METADATA)
    return found.metadata if found else None


async def list_legacy_secrets(transport: Transport, namespace: str) -> list[Metadata]:
    """Their tokens are not fetched."""
    answer = await transport.request(
        "GET",
        _path("/api/v1", namespace, "secrets", "").rstrip("/"),
        params={"fieldSelector": f"type={LEGACY_TYPE}"},
        accept=_ONLY_METADATA.replace("Metadata", "MetadataList"),
    )
    return [each.metadata for each in decoded(msgspec.json.Decoder(_AnyList).decode, answer).items or ()]


def _path(root: str, namespace: str, plural: str, name: str) -> str:
    within = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{root}{within}/{plural}/{quote(name, safe='')}"


async def _read(transport: Transport, path: str, into: type[T], accept: str = "application/json") -> T | None:
    try:
        answer = await transport.request("GET", path, accept=accept)
    except ApiError as error:
        if error.status != 404:
            raise
        if not error.details_name:
            raise NotServed(f"the API server does not serve {path.rpartition('/')[0]}") from None
        return None
    return decoded(msgspec.json.Decoder(into).decode, answer)
