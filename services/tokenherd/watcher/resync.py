"""The resync: finding what a lost message, a missed change or a wrong cache entry has left undone."""

import time
import zlib
from typing import NoReturn

import anyio

from tokenherd.bus import work_queue
from tokenherd.bus.connection import Bus, StoreFull
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.runtime import Runtime
from tokenherd.telemetry import metrics
from tokenherd.watcher.cache_tail import CacheTail
from tokenherd.watcher.cache_writer import CacheWriter
from tokenherd.watcher.changes import ChangeHandler
from tokenherd.watcher.enqueue import Enqueuer, in_turns
from tokenherd.watcher.index import Index
from tokenherd.watcher.leases import LeaseHolder
from tokenherd.watcher.list_watch import ListWatch

DAY = 86400
RELIST_SECONDS = 3600
GATHERING_SECONDS = 1  # One outage ends all watches, and they come back one by one.
LISTED = "tokenherd.watchers.listed"  # No stream keeps it.


class Resync:
    def __init__(
        self,
        runtime: Runtime,
        bus: Bus,
        index: Index,
        writer: CacheWriter,
        enqueuer: Enqueuer,
        handler: ChangeHandler,
        leases: LeaseHolder,
        tail: CacheTail,
    ) -> None:
        self._leases, self._tail = leases, tail
        self._runtime, self._bus, self._index = runtime, bus, index
        self._writer, self._enqueuer, self._handler = writer, enqueuer, handler
        self.watches: set[ListWatch] = set()
        self._requested = anyio.Event()
        self._last = self._relisted = time.time()

    def request(self, _: object = None) -> None:
        """After a list, which cannot show an object that was made and deleted since the last one."""
        self._requested.set()

    async def run(self, enqueues: bool) -> NoReturn:
        """A watcher that does not enqueue checks its own entries, and tells the one that does of lists."""
        if enqueues:
            await self._bus.subscribe(LISTED, self.request)
        while True:
            has_listed, self._requested, began = self._requested.is_set(), anyio.Event(), anyio.current_time()
            if enqueues:
                await self._resync_owners()
            elif has_listed:
                await self._bus.notify(LISTED)
            await self._check_cache()
            metrics.RESYNCS.inc()
            # Watches that keep failing must not keep the watcher busy.
            await anyio.sleep(10 * (anyio.current_time() - began))
            with anyio.move_on_after(self._runtime.settings.resync):
                await self._requested.wait()
                await anyio.sleep(GATHERING_SECONDS)

    async def _resync_owners(self) -> None:
        index, now = self._index, time.time()
        # What has owners is kept, so that it is cleaned up if its cluster comes back.
        for ref in index.ownerless_beyond(
            {LOCAL, *self._runtime.clusters.remotes, *self._leases.record.holders}
        ):
            self._handler.deleted(ref)
        owners = in_turns(index.owners())
        self._enqueuer.resync(owners)
        self._enqueuer.resync((owner for owner in owners if has_its_turn(owner, self._last, now)), force=True)
        self._last = now
        await self._set_timers_due_before(now + 2 * self._runtime.settings.resync)

    async def _check_cache(self) -> None:
        now = time.time()
        if not await self._writer.verify(self._tail.watched) or now >= self._relisted + RELIST_SECONDS:
            self._relisted = now
            self._index.owned_changed.update(self._index.owned)
            self._tail.reload()
            for watch in self.watches:
                watch.relist()

    async def _set_timers_due_before(self, instant: float) -> None:
        """In case one was lost."""
        due = [own for own, last in self._index.reconciled.items() if (last.requeue_at or instant) < instant]
        try:
            await work_queue.set_timers(self._bus, due)
        except StoreFull as refusal:
            self._bus.found_full(refusal)


def has_its_turn(owner: Ref, since: float, until: float) -> bool:
    """Each owner is reconciled once a day whatever its digest, at a time of day of its own."""
    offset = zlib.crc32(owner.key.encode()) % DAY
    return (since - offset) // DAY < (until - offset) // DAY
