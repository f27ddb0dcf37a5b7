"""Noticing a proxy that does its own authentication, as Rancher's does, and so refuses our tokens."""

import math
import time
from collections.abc import Awaitable, Callable
from weakref import WeakKeyDictionary

import anyio

from tokenherd.kube.cluster import Cluster
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.inquiries import refuses, review_token

_TRY_AGAIN_AFTER = 240  # Seconds. An acceptance stands for as long as the cluster is registered.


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
