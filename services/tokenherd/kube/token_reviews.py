"""What an API server can tell besides its objects.

Noticing a proxy that does its own authentication, as Rancher's does, and so refuses our tokens.
"""

import base64
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from urllib.parse import quote
from weakref import WeakKeyDictionary

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tokenherd.kube.client import Cluster, decoded
from tokenherd.kube.errors import ApiError, KubeError, redact
from tokenherd.kube.http.transport import Transport
from tokenherd.model.kinds import signing_keys_of
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref

_TRY_AGAIN_AFTER = 240  # Seconds. An acceptance stands for as long as the cluster is registered.


class _Key(Struct):
    kid: str = ""


class _KeySet(Struct):
    keys: list[_Key] | None = None


class TokenUser(Struct, frozen=True):
    username: str = ""


class TokenVerdict(Struct, frozen=True):
    authenticated: bool = False
    user: TokenUser = TokenUser()
    error: str = ""


class _Review(Struct):
    status: TokenVerdict


class _ConfigMap(Struct, rename="camel"):
    data: dict[str, str] | None = None
    binary_data: dict[str, str] | None = None


async def read_key_ids(transport: Transport, timeout: float = 10) -> list[str]:
    """Of the keys that sign the cluster's tokens, sorted."""
    # It answers 406 to application/json.
    answer = await transport.request(
        "GET", "/openid/v1/jwks", accept="application/jwk-set+json", timeout=timeout
    )
    published = decoded(msgspec.json.Decoder(_KeySet).decode, answer)
    return sorted({key.kid for key in published.keys or () if key.kid})


async def signing_keys(cluster: Cluster) -> Snapshot | None:
    """None after a failed or empty read, which must never look like "no key is good"."""
    try:
        ids = await read_key_ids(cluster.transport)
    except KubeError:
        return None
    return Snapshot(signing_keys_of(cluster.name), "", "", fields={"keys": ids}) if ids else None


async def review_token(transport: Transport, token: str, audiences: tuple[str, ...]) -> TokenVerdict:
    body = msgspec.json.encode({"spec": {"token": token, "audiences": audiences}})
    answer = await transport.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", body=body)
    verdict = decoded(msgspec.json.Decoder(_Review).decode, answer).status
    # An authentication webhook chooses its own words.
    return replace(verdict, error=redact(verdict.error.replace(token, "(the token)")))


async def refuses(cluster: Cluster, token: str, audiences: tuple[str, ...]) -> bool:
    # Answers are cached by token and audiences. One more audience gets a fresh one.
    verdict = await review_token(cluster.transport, token, (*audiences, secrets.token_hex(8)))
    return not verdict.authenticated


async def config_map(cluster: Cluster, ref: Ref) -> dict[str, bytes] | None:
    path = f"/api/v1/namespaces/{quote(ref.namespace, safe='')}/configmaps/{quote(ref.name, safe='')}"
    try:
        found = decoded(msgspec.json.Decoder(_ConfigMap).decode, await cluster.transport.request("GET", path))
    except ApiError as error:
        if error.status == 404 and error.details_name:
            return None
        raise
    binary = {key: base64.b64decode(value) for key, value in (found.binary_data or {}).items()}
    return dict(sorted((binary | {key: text.encode() for key, text in (found.data or {}).items()}).items()))


class _Verdict:
    def __init__(self) -> None:
        self.lock = anyio.Lock(fast_acquire=True)
        self.refused = False
        self.stands_until = 0.0


_verdicts: WeakKeyDictionary[Cluster, _Verdict] = WeakKeyDictionary()


async def address_refuses_tokens(
    cluster: Cluster, read_token: Callable[[], Awaitable[str | None]], audiences: tuple[str, ...]
) -> bool:
    """One owner's token is tried for all. It goes only to the address that it was minted through."""
    verdict = _verdicts.get(cluster) or _verdicts.setdefault(cluster, _Verdict())
    async with verdict.lock:
        if time.monotonic() < verdict.stands_until:
            return verdict.refused
        try:
            refused = await _is_refused(cluster, await read_token() or "", audiences)
        except KubeError:
            verdict.stands_until = time.monotonic() + _TRY_AGAIN_AFTER  # No owner fails for want of this.
        else:
            if refused is not None:
                verdict.refused = refused
                verdict.stands_until = time.monotonic() + _TRY_AGAIN_AFTER if refused else math.inf
        return verdict.refused


async def _is_refused(cluster: Cluster, token: str, audiences: tuple[str, ...]) -> bool | None:
    """None if the token proves nothing. A tenant may have chosen it, and it speaks for all owners."""
    if not (token.strip() and token.isascii() and token.isprintable()):
        return None
    if await _gets_through(cluster, token):
        return False
    is_for_the_server = (await review_token(cluster.transport, token, ())).authenticated
    if not is_for_the_server or await refuses(cluster, token, audiences):
        return None
    return not await _gets_through(cluster, token)  # It may have been too new at the first try.


async def _gets_through(cluster: Cluster, token: str) -> bool:
    async with cluster.transport.as_bearer_of(token) as transport:
        try:
            await transport.request("GET", "/api", timeout=3)
        except ApiError as error:
            if error.status not in (401, 403):
                raise
            return error.status == 403
    return True
