"""Reads, writes and watches the objects of one cluster."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

import msgspec

from tokenherd.kube.decoding import Page, RawEvent, RawObject, decode, to_snapshot
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.tokens.requests import Minted, read_minted, token_request
from tokenherd.model.kinds import KINDS, PUSH_SECRET, Kind, lists_only_ours
from tokenherd.model.marks import MANAGED_SELECTOR
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.secret_keys import Keys, tokens_at, with_token
from tokenherd.model.text import versioned_json
from tokenherd.model.tokens import DELIVERY, LEGACY_TYPE, Delivery, token_in

T = TypeVar("T")
Events = AsyncIterator[tuple[str, T]]

PAGE_SIZE = 500
LIST_TIMEOUT = 60
WATCH_SECONDS = (120, 240)  # Also how long a silently dropped watch can go unnoticed.

_MANAGER = "tokenherd"


class NotServed(KubeError):
    """The path is not served, as when a CRD is absent. That says nothing about any object."""


class WatchExpired(KubeError):
    """The watch cannot go on from its version. List again."""


class Cluster:
    def __init__(self, name: str, transport: Transport) -> None:
        self.name = name
        self.transport = transport
        self._versions: dict[str, str] = {}

    async def ping(self) -> None:
        await self.transport.request("GET", "/version", timeout=4)

    async def get(self, ref: Ref) -> Snapshot | None:
        try:
            raw = await self._get(ref)
        except NotServed:
            if ref.kind != PUSH_SECRET.name:
                raise
            return None  # External Secrets is not installed. That must hold up no token.
        return self._snapshot(raw, KINDS[ref.kind]) if raw else None

    async def token_in(self, secret: Snapshot) -> str | None:
        """None if the Secret is no longer at that version."""
        if (raw := await self._unchanged(secret.ref, secret.version)) is None:
            return None
        delivery = versioned_json.load((raw.metadata.annotations or {}).get(DELIVERY), Delivery)
        return token_in(raw.data or {}, None if raw.type == LEGACY_TYPE else delivery)

    async def with_token(self, secret: Snapshot, keys: Keys, token: str) -> dict[str, str] | None:
        """Those keys of the Secret, with this token in them. None if it is no longer at that version."""
        raw = await self._unchanged(secret.ref, secret.version)
        return with_token(raw.data or {}, keys, token) if raw else None

    async def keys_without_token(self, secret: Ref, version: str, keys: Keys) -> tuple[str, ...] | None:
        """None if the Secret is no longer at that version."""
        raw = await self._unchanged(secret, version)
        return (
            tuple(key for key, token in tokens_at(raw.data or {}, keys).items() if not token) if raw else None
        )

    async def create(self, ref: Ref, body: Json) -> Snapshot:
        kind = KINDS[ref.kind]
        metadata = body["metadata"] | {"name": ref.name}
        manifest = {"apiVersion": kind.api_version(), "kind": kind.name, **body, "metadata": metadata}
        answer = await self.post(self._collection(kind, ref.namespace), manifest)
        return self._snapshot(decode(answer, RawObject), kind)

    async def patch(self, seen: Snapshot, body: Json, subresource: str = "") -> Snapshot:
        """Fails with 409 unless the object is still at the version that was seen."""
        return await self.amend(
            seen, _with_metadata(body, resourceVersion=seen.version), _MANAGER, subresource
        )

    async def amend(self, seen: Snapshot, body: Json, manager: str, subresource: str = "") -> Snapshot:
        """Patches the object at any version, but never another object of the same name."""
        raw = await api.send(
            self.transport,
            "PATCH",
            self._path(seen.ref) + subresource,
            _with_metadata(body, uid=seen.uid),
            RawObject,
            params={"fieldManager": manager},
            content_type="application/merge-patch+json",
        )
        return self._snapshot(raw, KINDS[seen.ref.kind])

    async def delete(self, seen: Snapshot) -> Snapshot | None:
        """Only at the version that was seen. Returns the object if a finalizer holds it."""
        options = {"preconditions": {"uid": seen.uid, "resourceVersion": seen.version}}
        raw = await api.send(self.transport, "DELETE", self._path(seen.ref), options, RawObject)
        return self._snapshot(raw, KINDS[seen.ref.kind]) if raw.metadata.deletion_timestamp else None

    async def mint(
        self, account: Ref, account_uid: str, anchor: Snapshot, lifetime: int, audiences: tuple[str, ...]
    ) -> Minted:
        """Fails with 409 if the ServiceAccount has another UID by now."""
        request = token_request(account_uid, anchor, lifetime, audiences)
        return read_minted(await self.post(self._path(account) + "/token", request), account_uid, anchor)

    async def post(self, path: str, body: Json) -> bytes:
        return await self.transport.request("POST", path, params={"fieldManager": _MANAGER}, body=body)

    async def pages(
        self, kind: Kind, namespace: str = "", selector: str = ""
    ) -> AsyncIterator[tuple[list[Snapshot], str]]:
        """Each page of a list, with the version from which to watch."""

        async def read(params: dict[str, str]) -> Page[RawObject]:
            return await self._read(
                kind,
                namespace,
                lambda path: api.get(
                    self.transport, path, Page[RawObject], params=params, timeout=LIST_TIMEOUT
                ),
            )

        scope = {"labelSelector": selector} if selector else self._scope(kind)
        async for page in api.pages(read, {"limit": str(PAGE_SIZE), **scope}):
            yield [self._snapshot(raw, kind) for raw in page.items or ()], page.metadata.resource_version

    def watch(self, kind: Kind, version: str) -> AbstractAsyncContextManager[Events[Snapshot]]:
        def read(raw: msgspec.Raw) -> Snapshot:
            return self._snapshot(decode(raw, RawObject), kind)

        return watch_collection(self.transport, self._collection(kind), version, read, **self._scope(kind))

    def _scope(self, kind: Kind) -> dict[str, str]:
        return {"labelSelector": MANAGED_SELECTOR} if lists_only_ours(self.name, kind) else {}

    async def _unchanged(self, ref: Ref, version: str) -> RawObject | None:
        raw = await self._get(ref)
        return raw if raw and raw.metadata.resource_version == version else None

    async def _get(self, ref: Ref) -> RawObject | None:
        return await self._read(
            KINDS[ref.kind], ref.namespace, lambda path: api.find(self.transport, path, ref.name, RawObject)
        )

    async def _read(self, kind: Kind, namespace: str, read: Callable[[str], Awaitable[T]]) -> T:
        """Calls `read` with the collection's path in each API version, until one is served."""
        for version in dict.fromkeys((self._version(kind), *kind.versions)):
            try:
                result = await read(api.collection(kind.api_version(version), kind.plural, namespace))
            except ApiError as error:
                if error.status != 404 or error.details_name:
                    raise
            else:
                self._versions[kind.name] = version
                return result
        raise NotServed(f"the API server does not serve {kind.definition.rstrip('.')}")

    def _version(self, kind: Kind) -> str:
        return self._versions.get(kind.name, kind.versions[0])

    def _collection(self, kind: Kind, namespace: str = "") -> str:
        return api.collection(kind.api_version(self._version(kind)), kind.plural, namespace)

    def _path(self, ref: Ref) -> str:
        return api.member(self._collection(KINDS[ref.kind], ref.namespace), ref.name)

    def _snapshot(self, raw: RawObject, kind: Kind) -> Snapshot:
        return to_snapshot(raw, self.name, kind, self._version(kind))


@asynccontextmanager
async def watch_collection(
    transport: Transport, path: str, version: str, read: Callable[[msgspec.Raw], T], **scope: str
) -> AsyncIterator[Events[T]]:
    """Events as a type and an object, until the server ends the watch."""
    seconds = random.randint(*WATCH_SECONDS)
    params = {
        "watch": "1",
        "allowWatchBookmarks": "true",
        "timeoutSeconds": str(seconds),
        **scope,
        "resourceVersion": version,
    }

    async def events(lines: AsyncIterator[bytes]) -> Events[T]:
        async for line in lines:
            event = decode(line, RawEvent)
            if event.type == "ERROR":
                raise WatchExpired(ApiError.from_status(410, bytes(event.object)).message)
            yield event.type, read(event.object)

    try:
        async with transport.stream(path, params=params, timeout=seconds + 15) as lines:
            yield events(lines)
    except ApiError as error:
        if error.status in (404, 410):
            raise WatchExpired(error.message) from error
        raise


def _with_metadata(body: Json, **fields: str) -> Json:
    return body | {"metadata": body.get("metadata", {}) | fields}
