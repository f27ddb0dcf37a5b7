"""What the watcher keeps in memory: each object's version and owners, and what each owner depends on."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from msgspec import Struct

from tokenherd.model.api import selectors
from tokenherd.model.api.selectors import Selector
from tokenherd.model.bus import digest
from tokenherd.model.kinds import NAMESPACE, NAMESPACE_SELECTOR
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref


class Indexed(Struct, frozen=True, gc=False):
    term: int  # Of the digest.
    uid: str = ""
    owners: tuple[Ref, ...] = ()


class Reconciled(Struct, frozen=True, gc=False):
    """What an owner's journal entry says of its last reconcile."""

    digest: str
    requeue_at: float | None
    unavailable: tuple[str, ...]  # Clusters that it could not read.


_ABSENT = Indexed(0)
# Most have a few members, and a tuple of those takes a third of the memory. A set would take more still.
_RefSet = tuple[Ref, ...] | dict[Ref, None]
_LARGEST_TUPLE = 8


class Index:
    def __init__(self) -> None:
        self.owned: dict[Ref, _RefSet] = {}  # By owner: the objects with its marks.
        self.owned_changed: set[Ref] = set()  # The owners whose list in the cache is outdated.
        self.reconciled: dict[Ref, Reconciled] = {}
        self._objects: defaultdict[tuple[str, str], dict[Ref, Indexed]] = defaultdict(dict)
        self._dependencies: dict[Ref, tuple[Ref, ...]] = {}
        self._dependents: dict[Ref, _RefSet] = {}
        # By cluster: the namespaces that a selector can pick, and the selectors.
        self._namespaces: defaultdict[str, dict[Ref, Snapshot]] = defaultdict(dict)
        self._selectors: defaultdict[str, dict[Ref, Selector]] = defaultdict(dict)

    def get(self, ref: Ref) -> Indexed | None:
        return self._objects.get((ref.cluster, ref.kind), {}).get(ref)

    def refs(self, cluster: str, kind: str) -> set[Ref]:
        return set(self._objects[cluster, kind])

    def count(self, cluster: str, kind: str) -> int:
        return len(self._objects[cluster, kind])

    def refs_beyond(self, clusters: set[str], kinds: set[str]) -> set[Ref]:
        keys = [
            (cluster, kind) for cluster, kind in self._objects if cluster not in clusters and kind in kinds
        ]
        return {ref for key in keys for ref in self._objects[key]}

    def owners(self) -> Collection[Ref]:
        named = (owner for kind in self._objects.values() for each in kind.values() for owner in each.owners)
        return dict.fromkeys(chain(named, self.reconciled))

    def ownerless_beyond(self, clusters: set[str]) -> list[Ref]:
        left = (objects for (cluster, _), objects in self._objects.items() if cluster not in clusters)
        return [ref for objects in left for ref, each in objects.items() if not each.owners]

    def affected_by(self, ref: Ref) -> set[Ref]:
        return {*(self.get(ref) or _ABSENT).owners, *self._dependents.get(ref, ())}

    def digest(self, owner: Ref) -> str:
        refs = {*self.owned.get(owner, ()), *self._dependencies.get(owner, ())}
        if owner in (self.get(owner) or _ABSENT).owners:
            refs.add(owner)
        left_out = last.unavailable if (last := self.reconciled.get(owner)) else ()
        return digest.of((self.get(ref) or _ABSENT).term for ref in refs if ref.cluster not in left_out)

    def update(
        self, ref: Ref, seen: Snapshot | None, owners: tuple[Ref, ...] = (), term: int | None = None
    ) -> set[Ref]:
        """Returns the owners that the change bears on."""
        term = digest.term_of(seen) if term is None else term
        owners = self._as_held(owners)
        ref = owners[0] if ref in owners[:1] else _compact(ref)
        affected = self.put(ref, Indexed(term, seen.uid, owners) if seen else None)
        if ref.kind == NAMESPACE.name:
            namespaces = self._namespaces[ref.cluster]
            before, after = namespaces.pop(ref, None), seen if seen and not seen.terminating else None
            if after:
                namespaces[ref] = Snapshot(ref, after.uid, "", labels=after.labels)
            for selector in self._selectors[ref.cluster]:
                if change := self._selected(selector, (before, after)):
                    affected |= self.put(selector, Indexed((self.get(selector) or _ABSENT).term ^ change))
        return affected

    def put(self, ref: Ref, now: Indexed | None) -> set[Ref]:
        objects = self._objects[ref.cluster, ref.kind]
        if (before := objects.get(ref)) == now:
            return set()
        if now:
            objects[ref] = now
        else:
            del objects[ref]
        had, has = set((before or _ABSENT).owners), set((now or _ABSENT).owners)
        for owner in (had ^ has) - {ref}:
            _toggle(self.owned, owner, ref)
            self.owned_changed.add(owner)
        return had | self.affected_by(ref)

    def set_reconciled(self, owner: Ref, last: Reconciled) -> None:
        self.reconciled[self._as_held((owner,))[0]] = last

    def set_dependencies(self, owner: Ref, dependencies: frozenset[Ref]) -> bool:
        """Returns whether they have changed."""
        (owner,) = self._as_held((owner,))
        changed = dependencies.symmetric_difference(self._dependencies.pop(owner, ()))
        if dependencies:
            self._dependencies[owner] = tuple(map(_shared, dependencies))
        for ref in changed:
            _toggle(self._dependents, ref, owner)
            if ref.kind == NAMESPACE_SELECTOR:
                self._track_selector(ref)
        return bool(changed)

    def _as_held(self, owners: tuple[Ref, ...]) -> tuple[Ref, ...]:
        """An equal tuple: to save memory, the one that the first owner or one of its objects has already."""
        for ref in (owners[0], *islice(self.owned.get(owners[0], ()), 1)) if owners else ():
            if (held := (self.get(ref) or _ABSENT).owners) == owners:
                return held
        return tuple(map(_compact, owners))

    def _track_selector(self, ref: Ref) -> None:
        tracked = self._selectors[ref.cluster]
        if ref not in self._dependents:
            tracked.pop(ref, None)
            self.put(ref, None)
        elif ref not in tracked and (selector := selectors.from_dependency(ref)):
            tracked[ref] = selector
            self.put(ref, Indexed(self._selected(ref, self._namespaces[ref.cluster].values())))

    def _selected(self, ref: Ref, namespaces: Iterable[Snapshot | None]) -> int:
        selector = self._selectors[ref.cluster][ref]
        return selectors.term(ref, selectors.matching(selector, filter(None, namespaces)))


def _compact(ref: Ref) -> Ref:
    return Ref(_shared(ref.cluster), _shared(ref.kind), _shared(ref.namespace), ref.name)


@lru_cache(maxsize=2**14)
def _shared(value: Any) -> Any:
    """An equal value that was seen lately, so that one copy is held. `sys.intern` never frees on 3.12."""
    return value


def _toggle(sets: dict[Ref, _RefSet], key: Ref, member: Ref) -> None:
    held = sets.get(key, ())
    members = held if isinstance(held, dict) else dict.fromkeys(held)
    if member in members:
        del members[member]
    else:
        members[member] = None
    if members:
        sets[key] = members if len(members) > _LARGEST_TUPLE else tuple(members)
    else:
        del sets[key]
