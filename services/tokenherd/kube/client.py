"""A TokenRequest, and its answer.

Reading, writing and watching the objects of one cluster.
"""

import base64
import random
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from typing import TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from tokenherd.kube import decoding
from tokenherd.kube.errors import ApiError, KubeError, Unreachable
from tokenherd.kube.http.transport import Transport
from tokenherd.model.kinds import KINDS, Kind, lists_only_ours
from tokenherd.model.marks import MANAGED_SELECTOR
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.tokens import token_in

T = TypeVar("T")

PAGE_SIZE = 500
LIST_TIMEOUT = 60
WATCH_SECONDS = (120, 240)  # Also how long a silently dropped watch can go unnoticed.

_WRITER = {"fieldManager": "tokenherd"}
_MERGE_PATCH = "application/merge-patch+json"


class Minted(Struct, frozen=True):
    token: str
    id: str
    granted: int  # Seconds. The server may grant less than was asked, with no error.
    expires_at: str
    audiences: tuple[str, ...]
    key_id: str = ""

    def __repr__(self) -> str:
        return f"Minted(id={self.id!r})"


class _Header(Struct):
    kid: str = ""


class _Named(Struct):
    uid: str


class _Subject(Struct):
    serviceaccount: _Named


class _Claims(Struct):
    iat: int
    exp: int
    subject: _Subject = msgspec.field(name="kubernetes.io")
    jti: str = ""


class _Spec(Struct):
    audiences: tuple[str, ...] | None = None


class _Status(Struct, rename="camel"):
    token: str
    expiration_timestamp: str


class _TokenRequest(Struct):
    spec: _Spec
    status: _Status


def token_request(account_uid: str, anchor: Snapshot, lifetime: int, audiences: tuple[str, ...]) -> Json:
    return {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "metadata": {"uid": account_uid},
        "spec": {
            "audiences": audiences,
            "expirationSeconds": lifetime,
            "boundObjectRef": {
                "apiVersion": "v1",
                "kind": "Secret",
                "name": anchor.ref.name,
                "uid": anchor.uid,
            },
        },
    }


def read_minted(answer: bytes, account_uid: str, anchor: Snapshot) -> Minted:
    granted = msgspec.json.decode(answer, type=_TokenRequest)
    header, payload, _ = granted.status.token.split(".")
    claims = msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=_Claims)
    if claims.subject.serviceaccount.uid != account_uid:
        # Before Kubernetes 1.34 the request's UID is ignored. The token dies with its undelivered anchor.
        raise ApiError(409, "Conflict", "the ServiceAccount was replaced while its token was requested")
    return Minted(
        granted.status.token,
        claims.jti or anchor.uid,  # Before Kubernetes 1.32 the claim can be switched off.
        claims.exp - claims.iat,
        granted.status.expiration_timestamp,
        granted.spec.audiences or (),
        msgspec.json.decode(base64.urlsafe_b64decode(header + "=="), type=_Header).kid,
    )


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
        raw = await self._get(ref)
        return self._snapshot(raw, KINDS[ref.kind]) if raw else None

    async def token_in(self, secret: Snapshot) -> str | None:
        """None if the Secret is no longer at that version."""
        raw = await self._get(secret.ref)
        if raw is None or raw.metadata.resource_version != secret.version:
            return None
        return token_in(raw.data or {})

    async def create(self, ref: Ref, body: Json) -> Snapshot:
        kind = KINDS[ref.kind]
        metadata = body["metadata"] | {"name": ref.name}
        manifest = {"apiVersion": kind.api_version(), "kind": kind.name, **body, "metadata": metadata}
        answer = await self.post(self._collection(kind, ref.namespace), manifest)
        return self._snapshot(decoded(decoding.decode_object, answer), kind)

    async def patch(self, seen: Snapshot, body: Json, subresource: str = "") -> Snapshot:
        """Fails with 409 unless the object is still at the version that was seen."""
        metadata = body.get("metadata", {}) | {"resourceVersion": seen.version}
        return await self.amend(seen, body | {"metadata": metadata}, _WRITER["fieldManager"], subresource)

    async def amend(self, seen: Snapshot, body: Json, manager: str, subresource: str = "") -> Snapshot:
        """At whatever version it has by now, but never another object of the same name."""
        answer = await self.transport.request(
            "PATCH",
            self.path(seen.ref) + subresource,
            params={"fieldManager": manager},
            body=msgspec.json.encode(body | {"metadata": body.get("metadata", {}) | {"uid": seen.uid}}),
            content_type=_MERGE_PATCH,
        )
        return self._snapshot(decoded(decoding.decode_object, answer), KINDS[seen.ref.kind])

    async def delete(self, seen: Snapshot) -> Snapshot | None:
        """Only at the version that was seen. Returns the object if a finalizer holds it."""
        options = {"preconditions": {"uid": seen.uid, "resourceVersion": seen.version}}
        answer = await self.transport.request(
            "DELETE", self.path(seen.ref), body=msgspec.json.encode(options)
        )
        raw = decoded(decoding.decode_object, answer)
        return self._snapshot(raw, KINDS[seen.ref.kind]) if raw.metadata.deletion_timestamp else None

    async def mint(
        self, account: Ref, account_uid: str, anchor: Snapshot, lifetime: int, audiences: tuple[str, ...]
    ) -> Minted:
        """Fails with 409 if the account has another UID by now."""
        request = token_request(account_uid, anchor, lifetime, audiences)
        return decoded(
            partial(read_minted, account_uid=account_uid, anchor=anchor),
            await self.post(self.path(account) + "/token", request),
        )

    async def post(self, path: str, body: Json) -> bytes:
        return await self.transport.request("POST", path, params=_WRITER, body=msgspec.json.encode(body))

    async def pages(
        self, kind: Kind, namespace: str = "", selector: str = ""
    ) -> AsyncIterator[tuple[list[Snapshot], str]]:
        """Each page of a list, with the version from which to watch."""
        params = {"limit": str(PAGE_SIZE), **({"labelSelector": selector} if selector else self._scope(kind))}
        while True:
            items, page = await self._page(kind, namespace, params, LIST_TIMEOUT)
            yield items, page.resource_version
            if not page.next_page:
                return
            params["continue"] = page.next_page

    async def _page(
        self, kind: Kind, namespace: str, params: dict[str, str], timeout: float
    ) -> tuple[list[Snapshot], decoding.Metadata]:
        page = decoded(decoding.decode_list, await self._read(kind, namespace, "", params, timeout))
        return [self._snapshot(raw, kind) for raw in page.items or ()], page.metadata

    @asynccontextmanager
    async def watch(self, kind: Kind, version: str) -> AsyncIterator[AsyncIterator[tuple[str, Snapshot]]]:
        """Events as a type and an object, until the server ends the watch."""
        seconds = random.randint(*WATCH_SECONDS)
        params = {
            "watch": "1",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
            **self._scope(kind),
        }

        async def events(lines: AsyncIterator[bytes]) -> AsyncIterator[tuple[str, Snapshot]]:
            async for line in lines:
                event = decoded(decoding.decode_event, line)
                if event.type == "ERROR":
                    raise WatchExpired(ApiError.from_status(410, bytes(event.object)).message)
                yield event.type, self._snapshot(decoded(decoding.decode_object, event.object), kind)

        try:
            async with self.transport.stream(
                self._collection(kind), params=params | {"resourceVersion": version}, timeout=seconds + 15
            ) as lines:
                yield events(lines)
        except ApiError as error:
            if error.status in (404, 410):
                raise WatchExpired(error.message) from error
            raise

    def path(self, ref: Ref) -> str:
        return f"{self._collection(KINDS[ref.kind], ref.namespace)}/{quote(ref.name, safe='')}"

    def _scope(self, kind: Kind) -> dict[str, str]:
        return {"labelSelector": MANAGED_SELECTOR} if lists_only_ours(self.name, kind) else {}

    async def _get(self, ref: Ref) -> decoding.RawObject | None:
        try:
            answer = await self._read(KINDS[ref.kind], ref.namespace, f"/{quote(ref.name, safe='')}")
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return decoded(decoding.decode_object, answer)

    async def _read(
        self,
        kind: Kind,
        namespace: str,
        suffix: str,
        params: Mapping[str, str] | None = None,
        timeout: float = 10,
    ) -> bytes:
        """Finds the version that is served. A 404 that comes out of here is about the object itself."""
        for version in dict.fromkeys((self._version(kind), *kind.versions)):
            path = self._collection(kind, namespace, version) + suffix
            try:
                answer = await self.transport.request("GET", path, params=params, timeout=timeout)
            except ApiError as error:
                if error.status != 404 or error.details_name:
                    raise
            else:
                self._versions[kind.name] = version
                return answer
        raise NotServed(f"the API server does not serve {kind.definition.rstrip('.')}")

    def _version(self, kind: Kind) -> str:
        return self._versions.get(kind.name, kind.versions[0])

    def _collection(self, kind: Kind, namespace: str = "", version: str | None = None) -> str:
        return _collection(kind.name, version or self._version(kind), namespace)

    def _snapshot(self, raw: decoding.RawObject, kind: Kind) -> Snapshot:
        return decoding.to_snapshot(raw, self.name, kind, self._version(kind))


@lru_cache(maxsize=512)  # Owners that are served together tend to share a namespace.
def _collection(kind: str, version: str, namespace: str) -> str:
    root = "/apis" if KINDS[kind].group else "/api"
    within = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{root}/{KINDS[kind].api_version(version)}{within}/{KINDS[kind].plural}"


def decoded(decode: Callable[[bytes], T], answer: bytes | msgspec.Raw) -> T:
    try:
        try:
            return decode(answer)
        except RecursionError:
            return decode(decoding.without_deep_nesting(bytes(answer)))
    except ValueError:
        raise Unreachable("the API server, or a proxy before it, gave an answer that is no object") from None
