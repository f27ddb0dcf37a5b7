"""Reads from each cluster what it knows of some tokens."""

import time
from collections import defaultdict
from collections.abc import Collection

from tokenherd.concurrency import for_each
from tokenherd.diagnose.jwt import Claims, Named
from tokenherd.diagnose.signature import KeySet
from tokenherd.diagnose.validity import Dependencies, LiveObject
from tokenherd.inventory.findings import Found, Gap
from tokenherd.inventory.verdict import Evidence
from tokenherd.kube.errors import KubeError, Unreachable
from tokenherd.kube.tokens.dependencies import (
    GONE,
    is_legacy_secret,
    list_metadata,
    live_object,
    read_dependency,
)
from tokenherd.kube.tokens.reviews import read_keys
from tokenherd.search.objects import Target, why_unread

_LIST_FROM = 50  # For this many objects of a kind, a list is cheaper than a request for each.

# The kind, namespace and name, and whether its data is needed too.
_Key = tuple[str, str, str, bool]


async def read_key_set(target: Target, gaps: list[Gap]) -> KeySet | None:
    try:
        keys = KeySet(await read_keys(target.transport))
    except KubeError as error:
        gaps.append(Gap("the signing keys at /openid/v1/jwks", why_unread(error), target.name))
        return None
    if not keys.ids:
        gaps.append(Gap("the signing keys at /openid/v1/jwks", "none are published", target.name))
    return keys if keys.ids else None


async def gather(
    target: Target, keys: KeySet | None, tokens: Collection[Found], gaps: list[Gap]
) -> list[Evidence]:
    """One for each token, in their order. What cannot be read is added to `gaps`."""
    signed = [keys.signed(each.token) if keys else None for each in tokens]
    wanted = [
        verified is not False or _is_in_own_secret(target, each)
        for each, verified in zip(tokens, signed, strict=True)
    ]
    reader = _Reader(target, gaps)
    await reader.read([each.claims for each, is_wanted in zip(tokens, wanted, strict=True) if is_wanted])
    now, evidence = time.time() + (target.transport.clock.offset or 0), []
    for each, verified, is_wanted in zip(tokens, signed, wanted, strict=True):
        claims = each.claims
        account, bound_to = (
            reader.get(claims, named) if is_wanted else None for named in (claims.account, claims.bound_to)
        )
        has_key = bool(claims.key_id and claims.key_id in keys.ids) if keys else None
        found = Dependencies(has_key, account, bound_to.for_token(each.token) if bound_to else None)
        evidence.append(Evidence(target.name, now, verified, found))
    return evidence


def _is_in_own_secret(target: Target, found: Found) -> bool:
    """Such a token may be this cluster's, signed with a key that it accepts and does not publish."""
    own = found.claims.bound_to if found.claims.legacy else None
    places = ((each.cluster, each.kind, each.namespace, each.name) for each in found.locations)
    return own is not None and (target.name, own.kind, own.namespace, own.name) in places


def _key(claims: Claims, named: Named) -> _Key:
    return named.kind, named.namespace, named.name, is_legacy_secret(claims, named)


class _Reader:
    def __init__(self, target: Target, gaps: list[Gap]) -> None:
        self._target, self._gaps = target, gaps
        self._live: dict[_Key, LiveObject] = {}
        self._unread: dict[Gap, None] = {}
        self._unreachable = False

    def get(self, claims: Claims, named: Named | None) -> LiveObject | None:
        return self._live.get(_key(claims, named)) if named else None

    async def read(self, tokens: list[Claims]) -> None:
        wanted: dict[_Key, tuple[Claims, Named]] = {}
        for claims in tokens:
            for named in filter(None, (claims.account, claims.bound_to)):
                key = _key(claims, named)
                seen = self._target.secrets.get(key[1:3]) if named.kind == "Secret" else None
                if seen and (seen.held is not None) == key[3]:
                    self._live[key] = seen
                else:
                    wanted[key] = (claims, named)
        by_kind = defaultdict[str, set[_Key]](set)
        for key in (key for key in wanted if not key[3]):
            by_kind[key[0]].add(key)
        for kind, keys in by_kind.items():
            if len(keys) >= _LIST_FROM:
                await self._list(kind, keys)
        await for_each((each for key, each in wanted.items() if key not in self._live), self._get)
        self._gaps += self._unread

    async def _list(self, kind: str, keys: set[_Key]) -> None:
        namespaces, found = {key[1] for key in keys}, dict.fromkeys(keys, GONE)
        try:
            within = namespaces.pop() if len(namespaces) == 1 else ""
            async for meta in list_metadata(self._target.transport, kind, within):
                if (key := (kind, meta.namespace, meta.name, False)) in found:
                    found[key] = live_object(meta)
        except KubeError:
            return  # They may still be read one by one.
        self._live |= found

    async def _get(self, wanted: tuple[Claims, Named]) -> None:
        claims, named = wanted
        if self._unreachable:
            return
        try:
            self._live[_key(claims, named)] = await read_dependency(self._target.transport, claims, named)
        except KubeError as error:
            self._unreachable |= isinstance(error, Unreachable)
            what = f"{named.kind}s in namespace {named.namespace}" if named.namespace else f"{named.kind}s"
            self._unread[Gap(what, why_unread(error), self._target.name)] = None
