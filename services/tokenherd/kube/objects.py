"""Reads of objects that a snapshot does not cover, such as a Secret with its data for a command."""

import base64
from typing import TypeVar

import msgspec
from msgspec import Struct

from tokenherd.kube.auth.schema import Opaque
from tokenherd.kube.client import Cluster, NotServed
from tokenherd.kube.decoding import Metadata, Page
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.model.api.managedtoken import Status
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.tokens import LEGACY_TYPE

T = TypeVar("T")


class Secret(Opaque, frozen=True):
    metadata: Metadata
    data: dict[str, bytes] = msgspec.field(default_factory=dict)


class ManagedTokenState(Struct, frozen=True):
    metadata: Metadata
    status: Status = Status()


class _Any(Struct):
    metadata: Metadata


class _ConfigMap(Struct, rename="camel"):
    data: dict[str, str] | None = None
    binary_data: dict[str, str] | None = None


async def read_secret(transport: Transport, namespace: str, name: str) -> Secret | None:
    return await _find(transport, api.collection("v1", "secrets", namespace), name, Secret)


async def read_managed_token(transport: Transport, namespace: str, name: str) -> ManagedTokenState | None:
    path = api.collection(MANAGED_TOKEN.api_version(), MANAGED_TOKEN.plural, namespace)
    return await _find(transport, path, name, ManagedTokenState)


def status_of(managed_token: Snapshot) -> Status:
    return msgspec.convert(managed_token.fields.get("status") or {}, Status)


async def read_metadata(transport: Transport, kind: str, namespace: str, name: str) -> Metadata | None:
    """Of a kind in the core group."""
    path = api.collection("v1", f"{kind.lower()}s", namespace)
    found = await _find(transport, path, name, _Any, accept=api.METADATA)
    return found.metadata if found else None


async def list_legacy_secrets(transport: Transport, namespace: str) -> list[Metadata]:
    """Their tokens are not fetched."""
    page = await api.get(
        transport,
        api.collection("v1", "secrets", namespace),
        Page[_Any],
        params={"fieldSelector": f"type={LEGACY_TYPE}"},
        accept=api.METADATA_LIST,
    )
    return [each.metadata for each in page.items or ()]


async def list_names(transport: Transport, collection: str, timeout: float) -> list[str]:
    page = await api.get(transport, collection, Page[_Any], accept=api.METADATA_LIST, timeout=timeout)
    return [each.metadata.name for each in page.items or ()]


async def config_map(cluster: Cluster, ref: Ref) -> dict[str, bytes] | None:
    """Its `data` and `binaryData`, sorted by key."""
    path = api.collection("v1", "configmaps", ref.namespace)
    if not (found := await api.find(cluster.transport, path, ref.name, _ConfigMap)):
        return None
    binary = {key: base64.b64decode(value) for key, value in (found.binary_data or {}).items()}
    return dict(sorted((binary | {key: text.encode() for key, text in (found.data or {}).items()}).items()))


async def _find(transport: Transport, collection: str, name: str, into: type[T], **options: str) -> T | None:
    try:
        return await api.find(transport, collection, name, into, **options)
    except ApiError as error:
        if error.status == 404:
            raise NotServed(f"the API server does not serve {collection}") from None
        raise
