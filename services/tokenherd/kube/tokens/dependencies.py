"""Reads the objects that a token depends on: its ServiceAccount, and what it is bound to."""

from collections.abc import AsyncIterator
from functools import partial

from tokenherd.diagnose.jwt import Claims, Named
from tokenherd.diagnose.validity import LAST_USED, LiveObject, digest
from tokenherd.kube.client import LIST_TIMEOUT, PAGE_SIZE
from tokenherd.kube.decoding import Metadata, Page, RawObject
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import read_metadata, read_secret
from tokenherd.model.tokens import LEGACY_INVALID

GONE = LiveObject("")


def live_object(meta: Metadata) -> LiveObject:
    return LiveObject(meta.uid, meta.deletion_timestamp is not None)


def live_legacy_secret(meta: Metadata, token: bytes) -> LiveObject:
    since, used = ((meta.labels or {}).get(key, "") for key in (LEGACY_INVALID, LAST_USED))
    return LiveObject(meta.uid, meta.deletion_timestamp is not None, True, since, used, digest(token))


def is_legacy_secret(claims: Claims, named: Named) -> bool:
    return claims.legacy and named.kind == "Secret"


async def read_dependency(transport: Transport, claims: Claims, named: Named) -> LiveObject:
    if is_legacy_secret(claims, named):
        secret = await read_secret(transport, named.namespace, named.name)
        return live_legacy_secret(secret.metadata, secret.data.get("token", b"")) if secret else GONE
    meta = await read_metadata(transport, named.kind, named.namespace, named.name)
    return live_object(meta) if meta else GONE


async def list_metadata(transport: Transport, kind: str, namespace: str = "") -> AsyncIterator[Metadata]:
    """Of a kind in the core group."""
    path = api.collection("v1", f"{kind.lower()}s", namespace)
    read = partial(api.get, transport, path, Page[RawObject], accept=api.METADATA_LIST, timeout=LIST_TIMEOUT)
    async for page in api.pages(read, {"limit": str(PAGE_SIZE)}):
        for item in page.items or ():
            yield item.metadata
