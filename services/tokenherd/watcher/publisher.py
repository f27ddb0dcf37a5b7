"""Putting what the feeds see on the bus. A lone change goes at once, and a stream of them in batches."""

from collections.abc import Iterable, Iterator
from typing import NoReturn

import anyio
from msgspec.structs import replace
from prometheus_client.core import Metric

from tokenherd.bus import receipts, records, view
from tokenherd.bus.connection import AT_ONCE, Bus, all_stored
from tokenherd.bus.streams import CHANGES
from tokenherd.bus.work import Lane, Wake, wake_all
from tokenherd.concurrency import for_each, in_batches
from tokenherd.model import stored
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Change, Snapshot
from tokenherd.runtime import Runtime
from tokenherd.telemetry import metrics
from tokenherd.telemetry.tokens import TokenTally
from tokenherd.telemetry.traces import current_traceparent
from tokenherd.watcher.echoes import Echoes
from tokenherd.watcher.mirror import Mirror, News
from tokenherd.watcher.restoring import restore

BATCH_SECONDS = 0.1
_MOST_OWNERS_IN_A_CHANGE = 200


class Publisher:
    """What waits here is lost if the session ends. The next one lists everything, and wakes every owner."""

    def __init__(self, bus: Bus, runtime: Runtime) -> None:
        self._bus, self._tracer = bus, runtime.tracer
        self.mirror = Mirror(runtime.installation, runtime.sources)
        self._tokens = TokenTally()
        self._echoes = Echoes(self.mirror.is_at)
        self._waiting: dict[Ref, News] = {}
        self._something, self._hurry, self._room = anyio.Event(), anyio.Event(), anyio.Event()
        self._publishing = anyio.Lock(fast_acquire=True)
        self._litter: list[int] = []  # Messages that say nothing once every owner has been woken.
        # Until every kind is listed nobody is woken, for the view would make things look missing.
        self._quiet = True
        self._urgent: set[Ref] = set()

    def metrics(self) -> Iterator[Metric]:
        yield from self._tokens.metrics()
        unpublished = len(self._waiting) + len(self._echoes.held) + self._publishing.locked()
        about = "Changes that the watcher has seen, and has yet to publish or to wake an owner for."
        yield metrics.gauge("tokenherd_changes_in_hand", about, "", {(): unpublished})

    async def prepare(self) -> None:
        self._litter = await restore(self.mirror, self._bus)
        await receipts.listen(self._bus, self._take)

    def _take(self, receipt: receipts.Receipt) -> None:
        self._echoes.take(receipt, anyio.current_time())
        if (held := self._echoes.held.get(receipt.owner)) and held.urgent and receipt.versions is not None:
            self._hurry.set()

    async def update(self, ref: Ref, seen: Snapshot | None) -> None:
        """Has the object, or its tombstone, published unless the bus has just that."""
        while len(self._waiting) >= AT_ONCE:
            self._hurry.set()
            await self._room.wait()
        if ref.kind == MANAGED_TOKEN.name:
            self._tokens.see(ref, seen)
        if (news := self.mirror.see(ref, seen)) is None:
            return
        if earlier := self._waiting.get(ref):
            owners = tuple(dict.fromkeys(news.owners + earlier.owners))
            news = replace(news, owners=owners, urgent=news.urgent or earlier.urgent)
        self._waiting[ref] = news
        self._something.set()
        if news.urgent and not all(map(self._echoes.is_writing, news.owners)):
            self._hurry.set()

    async def bury(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            await self.update(ref, None)

    async def publish_for_ever(self) -> NoReturn:
        while True:
            if not (self._waiting or self._echoes.held):
                self._something = anyio.Event()
                await self._something.wait()
            self._hurry = anyio.Event()
            async with self._publishing:
                await self._publish()
            with anyio.move_on_after(BATCH_SECONDS):
                await self._hurry.wait()

    async def wake_everyone(self) -> int:
        """Also clears what the bus need no longer keep. Returns how many owners there are."""
        async with self._publishing:
            owners = self.mirror.take_owners()
            await self._publish()
            self._quiet = False
            for some in in_batches(list(self.mirror.stale_holdings), AT_ONCE):
                await self._store(some, [])
        litter, self._litter = self._litter, []
        urgent, self._urgent = self._urgent, set()
        await wake_all(self._bus, self._wakes(urgent, Lane.URGENT))
        await wake_all(self._bus, self._wakes(owners - urgent, Lane.BULK))
        await for_each(litter, lambda sequence: records.forget(self._bus, CHANGES, sequence), at_once=2)
        return len(owners)

    async def _publish(self) -> None:
        batch, self._waiting = self._waiting, {}
        self._room.set()
        self._room = anyio.Event()
        self._echoes.expire(anyio.current_time())
        wakes: list[Wake] = []
        changes = [self._change(ref, news, wakes) for ref, news in batch.items()]
        for owner, held in self._echoes.released():
            wakes += self._wakes([owner], Lane.URGENT if held.urgent else Lane.BULK)
        # An owner that is making thousands of objects has them listed once, when it is done.
        stale = () if self._quiet else self.mirror.stale_holdings
        await self._store([owner for owner in stale if not self._echoes.is_writing(owner)], changes)
        await wake_all(self._bus, wakes)

    async def _store(self, holders: list[Ref], changes: list[tuple[Change, str | None]]) -> None:
        """Holdings first, so that a pass which a change wakes finds the object among them."""
        self.mirror.stale_holdings.difference_update(holders)
        holdings = {owner: frozenset(self.mirror.holdings.get(owner, ())) for owner in holders}
        sent = [await view.send_holdings(self._bus, *each) for each in holdings.items()]
        sent += [await view.send_change(self._bus, *each) for each in changes]
        contents = (*holdings.values(), *(change.snapshot for change, _ in changes))
        sequences = await all_stored(sent)
        self._litter += [sequence for sequence, held in zip(sequences, contents, strict=True) if not held]
        for change, _ in changes:
            metrics.CHANGES.labels(change.ref.kind).inc()

    def _change(self, ref: Ref, news: News, wakes: list[Wake]) -> tuple[Change, str | None]:
        """With its traceparent. Owners that the change cannot carry are added to `wakes`."""
        if self._quiet:
            self._urgent.update(news.owners if news.urgent else ())
            return Change(stored.FORMAT, ref, news.seen), None
        owners = tuple(
            owner for owner in news.owners if self._echoes.must_wake(owner, ref, urgent=news.urgent)
        )
        change = Change(stored.FORMAT, ref, news.seen, owners=owners, urgent=news.urgent)
        if news.owners and not owners:
            return change, None
        attributes = {"tokenherd.object": ref.key, "tokenherd.change": "seen" if news.seen else "deleted"}
        with self._tracer.start_as_current_span(f"watch {ref.kind}", attributes=attributes):
            if len(owners) > _MOST_OWNERS_IN_A_CHANGE:  # They might not fit in a message.
                wakes += self._wakes(owners, Lane.BULK)
                change = replace(change, owners=())
            return change, current_traceparent()

    def _wakes(self, owners: Iterable[Ref], lane: Lane) -> Iterator[Wake]:
        for owner in owners:
            with self._tracer.start_as_current_span("wake", attributes={"tokenherd.owner": owner.key}):
                traceparent = current_traceparent()
            yield Wake(owner, lane, traceparent)
