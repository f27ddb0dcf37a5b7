"""Reads from each cluster what it knows of some tokens."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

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
from tokenherd.search.target import Target, namespace_words

_LIST_FROM = 50  # For this many objects of a kind, a list is cheaper than a request for each.
_KEYS = "the signing keys at /openid/v1/jwks"


async def read_key_set(target: Target, gaps: list[Gap]) -> KeySet | None:
    try:
        keys = KeySet(await read_keys(target.transport))
    except KubeError as error:
        gaps.append(target.gap(_KEYS, error))
        return None
    if not keys.ids:
        gaps.append(Gap(_KEYS, "none are published", target.name))
    return keys if keys.ids else None


async def gather(
    target: Target, keys: KeySet | None, tokens: Collection[Found], gaps: list[Gap]
) -> dict[Found, Evidence]:
    """What cannot be read is added to `gaps`."""
    signed = {each: keys.signed(each.token) if keys else None for each in tokens}
    may_be_its = [each for each in tokens if signed[each] is not False or _is_in_own_secret(target, each)]
    objects = await _Reader(target, gaps).read(may_be_its)
    now, key_ids = target.now(), keys.ids - {""} if keys else ()
    return {
        each: Evidence(
            target.name, now, signed[each], each.claims.key_id in key_ids, objects.get(each, Dependencies())
        )
        for each in tokens
    }


def _is_in_own_secret(target: Target, found: Found) -> bool:
    """Such a token may be this cluster's, signed with a key that it accepts and does not publish."""
    own = found.claims.bound_to if found.claims.legacy else None
    return own is not None and any(each.ref == own.on(target.name) for each in found.locations)


class _Key(NamedTuple):
    kind: str
    namespace: str
    name: str
    with_data: bool = False  # Of a legacy token's Secret, the metadata is not enough.


def _key(claims: Claims, named: Named) -> _Key:
    return _Key(named.kind, named.namespace, named.name, is_legacy_secret(claims, named))


class _Reader:
    """Reads each object once, however many tokens depend on it."""

    def __init__(self, target: Target, gaps: list[Gap]) -> None:
        self._target, self._gaps = target, gaps
        self._live: dict[_Key, LiveObject] = {}
        self._unreachable = False

    async def read(self, tokens: list[Found]) -> dict[Found, Dependencies]:
        wanted = {
            _key(claims, named): (claims, named)
            for claims in (each.claims for each in tokens)
            for named in filter(None, (claims.account, claims.bound_to))
        }
        listable = defaultdict[str, set[_Key]](set)
        for key in wanted:
            seen = self._target.secrets.get((key.namespace, key.name)) if key.kind == "Secret" else None
            if seen and (seen.held is not None) == key.with_data:
                self._live[key] = seen
            elif not key.with_data:
                listable[key.kind].add(key)
        for kind, keys in listable.items():
            if len(keys) >= _LIST_FROM:
                await self._list(kind, keys)
        await for_each((each for key, each in wanted.items() if key not in self._live), self._get)
        return {each: self._dependencies(each) for each in tokens}

    def _dependencies(self, found: Found) -> Dependencies:
        claims = found.claims
        account, bound_to = (
            self._live.get(_key(claims, named)) if named else None
            for named in (claims.account, claims.bound_to)
        )
        return Dependencies(account=account, bound_to=bound_to.for_token(found.token) if bound_to else None)

    async def _list(self, kind: str, keys: set[_Key]) -> None:
        namespaces, found = {key.namespace for key in keys}, dict.fromkeys(keys, GONE)
        try:
            within = namespaces.pop() if len(namespaces) == 1 else ""
            async for meta in list_metadata(self._target.transport, kind, within):
                if (key := _Key(kind, meta.namespace, meta.name)) in found:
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
            where = named.namespace and f" in {namespace_words(named.namespace)}"
            self._gaps.append(self._target.gap(f"{named.kind}s{where}", error))
