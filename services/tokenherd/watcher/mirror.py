"""What the bus holds of the cluster, kept small enough for memory: a digest and the owners of each object."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import records, view
from tokenherd.bus.connection import Bus
from tokenherd.bus.consuming import scan
from tokenherd.bus.streams import CHANGES
from tokenherd.bus.work import Lane, could_own, wake
from tokenherd.concurrency import for_each
from tokenherd.model import stored, subjects
from tokenherd.model.kinds import ACCOUNT, MANAGED_TOKEN, NAMESPACE, SECRET, SIGNING_KEYS, can_exist
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.snapshot import Change, Snapshot
from tokenherd.model.tokens import delivery_in
from tokenherd.runtime import Runtime
from tokenherd.sources import owners_in
from tokenherd.sources.managedtoken_status import awaits_revocation
from tokenherd.telemetry import metrics
from tokenherd.telemetry.tokens import TokenTally

_MOST_OWNERS_IN_A_CHANGE = 200


class _Known(Struct, frozen=True, gc=False):
    digest: int | None  # None for a tombstone.
    uid: int
    owners: tuple[Ref, ...]
    # The bus keeps only an object's newest change. So each names former owners too, who may not have heard.
    to_wake: tuple[Ref, ...]


class Mirror:
    def __init__(self, bus: Bus, runtime: Runtime) -> None:
        self._bus, self._runtime = bus, runtime
        self._known: defaultdict[tuple[str, str], dict[Ref, _Known]] = defaultdict(dict)
        self._holdings: dict[Ref, set[Ref]] = {}
        self._litter: list[int] = []  # Messages that say nothing once every owner has been woken.
        # Until every kind is listed nobody is woken, for the view would make things look missing.
        self._quiet = True
        self._stale_holdings: set[Ref] = set()
        self._urgent: set[Ref] = set()
        self.tokens = TokenTally()

    async def load(self) -> None:
        await scan(self._bus, CHANGES, view.OBJECTS + ">", self._load_change)
        self._stale_holdings = set(self._holdings)
        await scan(self._bus, CHANGES, view.HOLDINGS + ">", self._load_holdings)

    def present(self, cluster: str, kind: str) -> set[Ref]:
        return {ref for ref, known in self._known[cluster, kind].items() if known.digest is not None}

    async def update(self, ref: Ref, seen: Snapshot | None) -> None:
        """Publishes the object, or its tombstone, unless the bus has just that."""
        if ref.kind == MANAGED_TOKEN.name:
            self.tokens.see(ref, seen)
        before = self._known[ref.cluster, ref.kind].get(ref)
        digest = _digest(seen)
        if digest == (before.digest if before else None):
            return
        self._stale_holdings |= self._remember(ref, seen, digest)
        try:
            await self._announce(ref, seen, before)
        except BaseException:
            # A cluster's feed was stopped halfway. The next one must find this object changed.
            if known := self._known[ref.cluster, ref.kind].get(ref):
                self._known[ref.cluster, ref.kind][ref] = msgspec.structs.replace(known, digest=0)
            raise

    async def forget_all_but(self, clusters: set[str]) -> None:
        """What has owners is kept, so that it is cleaned up if its cluster comes back."""
        left = (objects for (cluster, _), objects in self._known.items() if cluster not in clusters)
        ownerless = [ref for objects in left for ref, known in objects.items() if not known.owners]
        await for_each(ownerless, lambda ref: self.update(ref, None))

    async def _announce(self, ref: Ref, seen: Snapshot | None, before: _Known | None) -> None:
        owners = self._known[ref.cluster, ref.kind][ref].to_wake
        if ref.kind == NAMESPACE.name and ref.cluster == LOCAL and seen and seen.terminating:
            owners += tuple(owner for owner in self._holdings if owner.namespace == ref.name)
        if ref.kind == SIGNING_KEYS.name:
            owners += tuple(
                owner for owner, held in self._holdings.items() if _has_a_secret_on(ref.cluster, held)
            )
        urgent = _may_kill_a_token(ref, before, seen)
        if self._quiet:
            self._urgent.update(owners if urgent else ())
            await self._publish(Change(stored.FORMAT, ref, seen))
            return
        attributes = {"tokenherd.object": ref.key, "tokenherd.change": "seen" if seen else "deleted"}
        with self._runtime.tracer.start_as_current_span(f"watch {ref.kind}", attributes=attributes):
            await for_each(self._stale_holdings.intersection(owners), self._publish_holdings)
            # A crowd is woken one by one, since it might not fit in a message.
            crowd = len(owners) > _MOST_OWNERS_IN_A_CHANGE
            await self._publish(
                Change(stored.FORMAT, ref, seen, owners=() if crowd else owners, urgent=urgent)
            )
            if crowd:
                await self._wake(owners, Lane.BULK)

    async def wake_everyone(self) -> int:
        """Also clears what the bus need no longer keep. Returns how many owners there are."""
        self._quiet = False
        await for_each(self._stale_holdings, self._publish_holdings)
        litter, self._litter = self._litter, []
        urgent, self._urgent = self._urgent, set()
        owners = self._take_owners()
        await self._wake(urgent, Lane.URGENT)
        await self._wake(owners - urgent, Lane.BULK)
        await for_each(litter, lambda sequence: records.forget(self._bus, CHANGES, sequence), at_once=2)
        return len(owners)

    def _take_owners(self) -> set[Ref]:
        """Every owner, present or former. The former ones and the tombstones are then forgotten."""
        owners: set[Ref] = set()
        for objects in self._known.values():
            for ref, known in list(objects.items()):
                owners.update(known.to_wake)
                if known.digest is None:
                    del objects[ref]
                elif known.to_wake != known.owners:
                    objects[ref] = msgspec.structs.replace(known, to_wake=known.owners)
        return owners

    async def _wake(self, owners: Iterable[Ref], lane: Lane) -> None:
        async def wake_one(owner: Ref) -> None:
            with self._runtime.tracer.start_as_current_span(
                "wake", attributes={"tokenherd.owner": owner.key}
            ):
                await wake(self._bus, owner, lane)

        await for_each(owners, wake_one)

    async def _publish(self, change: Change) -> None:
        sequence = await view.publish_change(self._bus, change)
        metrics.CHANGES.labels(change.ref.kind).inc()
        if change.snapshot is None:
            self._litter.append(sequence)

    async def _publish_holdings(self, owner: Ref) -> None:
        objects = frozenset(self._holdings.get(owner, ()))
        sequence = await view.publish_holdings(self._bus, owner, objects)
        if objects == self._holdings.get(owner, set()):
            self._stale_holdings.discard(owner)
        if not objects:
            self._litter.append(sequence)

    def _remember(
        self, ref: Ref, seen: Snapshot | None, digest: int | None, also_wake: tuple[Ref, ...] = ()
    ) -> set[Ref]:
        """Returns the owners whose holdings changed."""
        before = self._known[ref.cluster, ref.kind].get(ref)
        owners = self._owners_of(seen) if seen else ()
        to_wake = tuple(dict.fromkeys((*owners, *also_wake, *(before.to_wake if before else ()))))
        self._known[ref.cluster, ref.kind][ref] = _Known(
            digest, hash(seen.uid) if seen else 0, owners, owners if to_wake == owners else to_wake
        )
        moved = (set(owners) ^ set(before.owners if before else ())) - {ref}
        for owner in moved:
            self._holdings[owner] = held = self._holdings.get(owner, set())
            held ^= {ref}
            if not held:
                del self._holdings[owner]
        return moved

    def _owners_of(self, seen: Snapshot) -> tuple[Ref, ...]:
        owners = owners_in(seen, self._runtime.installation, self._runtime.sources)
        return tuple(sorted(filter(could_own, owners)))

    async def _load_change(self, message: Msg) -> None:
        change = records.decode(message.data, Change)
        sound = change and view.is_sound(change, change.ref) and can_exist(change.ref)
        if change and sound and message.subject == view.OBJECTS + subjects.of_ref(change.ref):
            self._remember(
                change.ref, change.snapshot, _digest(change.snapshot), tuple(filter(could_own, change.owners))
            )
            if change.snapshot:
                return
        self._litter.append(message.metadata.sequence.stream)

    async def _load_holdings(self, message: Msg) -> None:
        holdings = records.decode(message.data, view.Holdings)
        held = self._holdings.get(holdings.owner) if holdings else None
        if holdings and held and message.subject == view.HOLDINGS + subjects.of_ref(holdings.owner):
            if holdings.objects == held:
                self._stale_holdings.discard(holdings.owner)
        else:
            self._litter.append(message.metadata.sequence.stream)


def _has_a_secret_on(cluster: str, held: set[Ref]) -> bool:
    return any((ref.cluster, ref.kind) == (cluster, SECRET.name) for ref in held)


def _digest(seen: Snapshot | None) -> int | None:
    return hash(msgspec.json.encode(seen)) if seen else None


def _may_kill_a_token(ref: Ref, before: _Known | None, seen: Snapshot | None) -> bool:
    if seen and before and ref.kind == MANAGED_TOKEN.name:
        return awaits_revocation(seen)
    if ref.kind not in (ACCOUNT.name, SECRET.name) or before is None:
        return False
    if seen is None or hash(seen.uid) != before.uid:
        return True
    delivery = delivery_in(seen)
    return delivery is not None and delivery.digest != seen.digest
