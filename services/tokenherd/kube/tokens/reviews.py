"""Whether a cluster accepts a token: by its signing keys, by a TokenReview, and by trying it."""

import math
import secrets
import time
from collections.abc import Awaitable, Callable
from weakref import WeakKeyDictionary

import anyio
from msgspec import Struct
from msgspec.structs import replace

from tokenherd.diagnose.jwt import PublicKey
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import ApiError, KubeError, redact
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.model.kinds import signing_keys_of
from tokenherd.model.objects import Snapshot

_TRY_AGAIN_AFTER = 240  # Seconds. An acceptance is kept for as long as the cluster is registered.


class _KeySet(Struct):
    keys: list[PublicKey] | None = None


class TokenUser(Struct, frozen=True):
    username: str = ""


class TokenVerdict(Struct, frozen=True):
    authenticated: bool = False
    user: TokenUser = TokenUser()
    error: str = ""


class _Review(Struct):
    status: TokenVerdict


async def read_keys(transport: Transport, timeout: float = 10) -> list[PublicKey]:
    """Those that sign the cluster's tokens."""
    accept = "application/jwk-set+json"  # It answers 406 to application/json.
    return (await api.get(transport, "/openid/v1/jwks", _KeySet, accept=accept, timeout=timeout)).keys or []


async def read_key_ids(transport: Transport, timeout: float = 10) -> list[str]:
    return sorted({key.kid for key in await read_keys(transport, timeout) if key.kid})


async def signing_keys(cluster: Cluster) -> Snapshot | None:
    """None after a failed or empty read, which must not look as if every key were retired."""
    try:
        ids = await read_key_ids(cluster.transport)
    except KubeError:
        return None
    return Snapshot(signing_keys_of(cluster.name), "", "", fields={"keys": ids}) if ids else None


async def review_token(transport: Transport, token: str, audiences: tuple[str, ...]) -> TokenVerdict:
    path, spec = "/apis/authentication.k8s.io/v1/tokenreviews", {"token": token, "audiences": audiences}
    verdict = (await api.send(transport, "POST", path, {"spec": spec}, _Review)).status
    # An authentication webhook writes this text, and may quote the token.
    return replace(verdict, error=redact(verdict.error.replace(token, "(the token)")))


async def refuses(cluster: Cluster, token: str, audiences: tuple[str, ...]) -> bool:
    # Answers are cached by token and audiences. One more audience gets a fresh one.
    verdict = await review_token(cluster.transport, token, (*audiences, secrets.token_hex(8)))
    return not verdict.authenticated


class _AddressCheck:
    def __init__(self) -> None:
        self.lock = anyio.Lock(fast_acquire=True)
        self.refused = False
        self.valid_until = 0.0


_address_checks: WeakKeyDictionary[Cluster, _AddressCheck] = WeakKeyDictionary()


async def address_refuses_tokens(
    cluster: Cluster, read_token: Callable[[], Awaitable[str | None]], audiences: tuple[str, ...]
) -> bool:
    """Detects a proxy that does its own authentication, as Rancher's does, and so refuses valid tokens.

    One owner's token is tried for all. It goes only to the address that it was minted through.
    """
    check = _address_checks.get(cluster) or _address_checks.setdefault(cluster, _AddressCheck())
    async with check.lock:
        if time.monotonic() < check.valid_until:
            return check.refused
        try:
            refused = await _is_refused(cluster, await read_token() or "", audiences)
        except KubeError:
            check.valid_until = time.monotonic() + _TRY_AGAIN_AFTER  # A failed check fails no owner.
        else:
            if refused is not None:
                check.refused = refused
                check.valid_until = time.monotonic() + _TRY_AGAIN_AFTER if refused else math.inf
        return check.refused


async def _is_refused(cluster: Cluster, token: str, audiences: tuple[str, ...]) -> bool | None:
    """None if the token proves nothing. A tenant may have chosen it, and the result applies to all owners."""
    if not (token.strip() and token.isascii() and token.isprintable()):
        return None
    if await _authenticates(cluster, token):
        return False
    is_for_the_server = (await review_token(cluster.transport, token, ())).authenticated
    if not is_for_the_server or await refuses(cluster, token, audiences):
        return None
    return not await _authenticates(cluster, token)  # It may have been too new at the first try.


async def _authenticates(cluster: Cluster, token: str) -> bool:
    async with cluster.transport.as_bearer_of(token) as transport:
        try:
            await transport.request("GET", "/api", timeout=3)
        except ApiError as error:
            if error.status not in (401, 403):
                raise
            return error.status == 403
    return True
