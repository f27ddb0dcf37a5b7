"""What the bus holds of the cluster, kept small enough for memory: a digest and the owners of each object."""

from collections import defaultdict

import msgspec
from msgspec import Struct

from tokenherd.bus.work import could_own
from tokenherd.model.kinds import ACCOUNT, MANAGED_TOKEN, NAMESPACE, SECRET, SIGNING_KEYS
from tokenherd.model.marks import Installation
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.snapshot import Snapshot
from tokenherd.model.tokens import delivery_in
from tokenherd.planning.source import Source
from tokenherd.sources import owners_in
from tokenherd.sources.managedtoken_status import awaits_revocation


class _Known(Struct, frozen=True, gc=False):
    digest: int | None  # None for a tombstone.
    uid: int
    version: int
    owners: tuple[Ref, ...]


class News(Struct, frozen=True):
    ref: Ref
    seen: Snapshot | None
    seen_at: float
    owners: tuple[Ref, ...]  # All that it bears on, as far as marks tell.
    former: tuple[Ref, ...]  # Those of them that its marks no longer name.
    urgent: bool
    deleted_uid: str = ""

    def after(self, earlier: "News") -> "News":
        """The two as one."""
        owners, former = _joined(self.owners, earlier.owners), _joined(self.former, earlier.former)
        urgent = self.urgent or earlier.urgent
        return News(self.ref, self.seen, earlier.seen_at, owners, former, urgent, self.deleted_uid)


class Mirror:
    def __init__(self, installation: Installation, sources: dict[str, Source]) -> None:
        self._installation, self._sources = installation, sources
        self._known: defaultdict[tuple[str, str], dict[Ref, _Known]] = defaultdict(dict)
        self.holdings: dict[Ref, set[Ref]] = {}
        self.stale_holdings: set[Ref] = set()  # The owners whose holdings the bus has otherwise.

    def present(self, cluster: str, kind: str) -> set[Ref]:
        return {ref for ref, known in self._known[cluster, kind].items() if known.digest is not None}

    def is_at(self, ref: Ref, version: str) -> bool:
        """The empty version is that of an object that does not exist."""
        known = self._known.get((ref.cluster, ref.kind), {}).get(ref)
        return known.version == hash(version) if known else not version

    def ownerless_beyond(self, clusters: set[str]) -> list[Ref]:
        left = (objects for (cluster, _), objects in self._known.items() if cluster not in clusters)
        return [ref for objects in left for ref, known in objects.items() if not known.owners]

    def owners(self, clusters: set[str] | None = None) -> set[Ref]:
        """Those of the objects on these clusters, or on all."""
        kinds = (
            kind for (cluster, _), kind in self._known.items() if clusters is None or cluster in clusters
        )
        return {owner for kind in kinds for known in kind.values() for owner in known.owners}

    def lacking_an_anchor(self) -> set[Ref]:
        """The owners that have one Secret. A delivered token has two, and the other may be on any cluster."""
        held = self.holdings.items()
        return {owner for owner, refs in held if sum(ref.kind == SECRET.name for ref in refs) == 1}

    def see(self, ref: Ref, seen: Snapshot | None, now: float, deleted_uid: str = "") -> News | None:
        """None if the bus has just that."""
        before = self._known[ref.cluster, ref.kind].get(ref)
        digest = hash(msgspec.json.encode(seen)) if seen else None
        if digest == (before.digest if before else None):
            return None
        owners, had = self._owners_of(seen) if seen else (), before.owners if before else ()
        uid, version = (seen.uid, seen.version) if seen else ("", "")
        self._known[ref.cluster, ref.kind][ref] = _Known(digest, hash(uid), hash(version), owners)
        for owner in set(owners).symmetric_difference(had) - {ref}:
            self._toggle_holding(owner, ref)
        former = tuple(set(had).difference(owners))
        concerned = _joined(owners + former, self._bystanders(ref, seen))
        return News(ref, seen, now, concerned, former, _may_kill_a_token(ref, before, seen), deleted_uid)

    def forget_tombstones(self) -> None:
        for objects in self._known.values():
            for ref in [ref for ref, known in objects.items() if known.digest is None]:
                del objects[ref]

    def _toggle_holding(self, owner: Ref, ref: Ref) -> None:
        self.stale_holdings.add(owner)
        held = self.holdings.setdefault(owner, set())
        held ^= {ref}
        if not held:
            del self.holdings[owner]

    def _owners_of(self, seen: Snapshot) -> tuple[Ref, ...]:
        return tuple(sorted(filter(could_own, owners_in(seen, self._installation, self._sources))))

    def _bystanders(self, ref: Ref, seen: Snapshot | None) -> tuple[Ref, ...]:
        """Owners that the change bears on, though it has none of their marks."""
        if ref.kind == NAMESPACE.name and ref.cluster == LOCAL and seen and seen.terminating:
            return tuple(owner for owner in self.holdings if owner.namespace == ref.name)
        if ref.kind == SIGNING_KEYS.name:
            return tuple(
                owner for owner, held in self.holdings.items() if _has_a_secret_on(ref.cluster, held)
            )
        return ()


def _has_a_secret_on(cluster: str, held: set[Ref]) -> bool:
    return any((ref.cluster, ref.kind) == (cluster, SECRET.name) for ref in held)


def _joined(some: tuple[Ref, ...], more: tuple[Ref, ...]) -> tuple[Ref, ...]:
    return tuple(dict.fromkeys(some + more)) if more else some


def _may_kill_a_token(ref: Ref, before: _Known | None, seen: Snapshot | None) -> bool:
    if seen and before and ref.kind == MANAGED_TOKEN.name:
        return awaits_revocation(seen)
    if ref.kind not in (ACCOUNT.name, SECRET.name) or before is None:
        return False
    if seen is None or hash(seen.uid) != before.uid:
        return True
    delivery = delivery_in(seen)
    return delivery is not None and delivery.digest != seen.digest
