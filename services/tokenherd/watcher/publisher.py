"""Putting what the feeds see on the bus. A lone change goes at once, and a stream of them in batches."""

import time
from collections.abc import Iterable, Iterator
from typing import NoReturn

import anyio
from prometheus_client.core import Metric

from tokenherd.bus import receipts, records, view
from tokenherd.bus.connection import AT_ONCE, Bus, all_stored
from tokenherd.bus.streams import CHANGES
from tokenherd.bus.work import Lane, wake_all
from tokenherd.concurrency import for_each, in_batches
from tokenherd.model import stored
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Change, Snapshot
from tokenherd.runtime import Runtime
from tokenherd.telemetry import metrics
from tokenherd.telemetry.tokens import TokenTally
from tokenherd.watcher.echoes import Echoes
from tokenherd.watcher.mirror import News
from tokenherd.watcher.reminders import Reminders
from tokenherd.watcher.restoring import Restored
from tokenherd.watcher.rounds import Rounds
from tokenherd.watcher.router import Router, in_runs

BATCH_SECONDS = 0.1
_MOST_FORMER_OWNERS = 200  # More might not fit in a message.


class Publisher:
    """What waits here is lost if the session ends. The next one lists everything, and wakes every owner."""

    def __init__(self, bus: Bus, runtime: Runtime, restored: Restored) -> None:
        self._bus = bus
        self.mirror = restored.mirror
        self.tokens = TokenTally()
        self._echoes = Echoes(self.mirror.is_at)
        self._router = Router(bus, runtime.tracer, self._echoes)
        self.reminders = Reminders(bus)
        self.rounds = Rounds()
        self._waiting: dict[Ref, News] = {}
        self._something, self._hurry, self._room = anyio.Event(), anyio.Event(), anyio.Event()
        self._publishing = anyio.Lock(fast_acquire=True)
        self._litter = restored.litter
        # Until every kind is listed nobody is woken, for the view would make things look missing.
        self._quiet = True
        self._unwoken: dict[Lane, set[Ref]] = {Lane.URGENT: set(), Lane.BULK: restored.former_owners}

    async def listen_for_receipts(self) -> None:
        await receipts.listen(self._bus, self._take)

    async def update(self, ref: Ref, seen: Snapshot | None, deleted_uid: str = "") -> None:
        """Has the object, or its tombstone, published unless the bus has just that."""
        while len(self._waiting) >= AT_ONCE:
            self._hurry.set()
            await self._room.wait()
        if ref.kind == MANAGED_TOKEN.name:
            self.tokens.see(ref, seen)
        if (news := self.mirror.see(ref, seen, time.time(), deleted_uid)) is None:
            return
        self._waiting[ref] = news.after(earlier) if (earlier := self._waiting.get(ref)) else news
        self._something.set()
        if news.urgent and not (news.owners and all(map(self._echoes.is_writing, news.owners))):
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
            await self._publish()
            for some in in_batches(list(self.mirror.stale_holdings), AT_ONCE):
                await self._store(some, [])
            self._quiet = False
        litter, self._litter = self._litter, []
        self.mirror.forget_tombstones()
        urgent = self._unwoken.pop(Lane.URGENT, set())
        bulk = (self.mirror.owners() | self._unwoken.pop(Lane.BULK, set())) - urgent
        await wake_all(self._bus, self._router.by_name(urgent, Lane.URGENT))
        await wake_all(self._bus, self._router.by_name(in_runs(bulk), Lane.BULK))
        await for_each(litter, lambda sequence: records.forget(self._bus, CHANGES, sequence), at_once=2)
        return len(urgent) + len(bulk)

    async def wake_those_on(self, clusters: set[str]) -> int:
        """Also those whose objects there may all have come and gone unseen."""
        owners = self.mirror.owners(clusters) | self.mirror.lacking_an_anchor()
        await wake_all(self._bus, self._router.by_name(in_runs(owners), Lane.BULK))
        return len(owners)

    async def hurry(self, owners: Iterable[Ref]) -> None:
        if self._quiet:
            return self._unwoken[Lane.URGENT].update(owners)
        return await wake_all(self._bus, self._router.by_name(owners, Lane.URGENT))

    def metrics(self) -> Iterator[Metric]:
        yield from self.tokens.metrics()
        in_hand = len(self._waiting) + len(self._echoes.held) + self._publishing.locked()
        about = "Changes that the watcher has seen, and has yet to publish or to wake an owner for."
        yield metrics.gauge("tokenherd_changes_in_hand", about, "", {(): in_hand})

    def _take(self, receipt: receipts.Receipt) -> None:
        self.reminders.answered(receipt.owner)
        self._echoes.take(receipt, anyio.current_time())
        if (held := self._echoes.held.get(receipt.owner)) and held.urgent and receipt.versions is not None:
            self._hurry.set()

    async def _publish(self) -> None:
        batch, self._waiting = list(self._waiting.values()), {}
        self._room.set()
        self._room = anyio.Event()
        if self._quiet:
            for news in batch:
                self._unwoken[Lane.of(urgent=news.urgent)].update(news.owners)
            return await self._store([], batch)
        self._echoes.expire(anyio.current_time())
        # An owner that is making thousands of objects has them listed once, when it is done.
        stale = [owner for owner in self.mirror.stale_holdings if not self._echoes.is_writing(owner)]
        wakes = self._router.by_marks(batch)
        await self._store(stale, batch)
        await self.reminders.wake(wakes)
        return await self.reminders.wake(await self._router.by_needs(batch))

    async def _store(self, holders: list[Ref], batch: list[News]) -> None:
        self.mirror.stale_holdings.difference_update(holders)
        holdings = {owner: frozenset(self.mirror.holdings.get(owner, ())) for owner in holders}
        sent = [await view.send_holdings(self._bus, *each) for each in holdings.items()]
        for news in batch:
            former = news.former[:_MOST_FORMER_OWNERS]
            change = Change(
                stored.FORMAT, news.ref, news.seen, deleted_uid=news.deleted_uid, former_owners=former
            )
            sent.append(await view.send_change(self._bus, change))
            metrics.CHANGES.labels(news.ref.kind).inc()
        contents = (*holdings.values(), *(news.seen for news in batch))
        sequences = await all_stored(sent)
        self._litter += [sequence for sequence, held in zip(sequences, contents, strict=True) if not held]
