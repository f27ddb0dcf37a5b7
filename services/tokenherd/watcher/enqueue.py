"""Publishing reconcile requests, each after the cache entries that it is about.

A lone change goes at once, and a stream of them in batches. Priority work waits for no batch. What waits here
is lost with the connection to NATS. The resync that follows finds it again.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NoReturn, TypeVar

import anyio
from msgspec import Struct
from opentelemetry.trace import Tracer

from tokenherd.bus import cache, work_queue
from tokenherd.bus.connection import Bus, StoreFull
from tokenherd.bus.reconnect import FULL_RETRY_SECONDS
from tokenherd.bus.work_queue import RESYNC, Queue, Request
from tokenherd.model.events.types import Cause
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json
from tokenherd.telemetry.traces import current_traceparent
from tokenherd.watcher.cache_writer import CacheWriter
from tokenherd.watcher.index import Index

T = TypeVar("T")

BATCH_SECONDS, LONGEST_BATCH_SECONDS = 0.1, 1
# Past so many priority requests in so many seconds, a namespace's further ones are normal.
PRIORITY_QUOTA, QUOTA_SECONDS = 100, 5
BATCH_SIZE = 1000

_Outgoing = tuple[Queue, Request, str]  # With its traceparent.


class _Pending(Struct, frozen=True, gc=False):
    cause: Cause
    noticed: float


class Enqueuer:
    def __init__(self, bus: Bus, tracer: Tracer, index: Index, writer: CacheWriter) -> None:
        self._bus, self._tracer, self._index, self._writer = bus, tracer, index, writer
        self._priority: dict[Ref, _Pending] = {}
        self._normal: dict[Ref, _Pending] = {}
        self._resync: dict[Ref, bool] = {}  # True: whatever its digest.
        self._started: set[str] = set()  # Kinds of owners.
        self.standing_by = True  # Only the watcher of the local cluster enqueues. The others write the cache.
        self._publishing = 0  # How many tasks are.
        # Some priority request stands for more changes than its cause, so it must follow all entries.
        self._priority_is_coalesced = False
        self._quota_used: Counter[tuple[str | None, str | None]] = Counter()
        self._quota_began = 0.0
        self._work, self._priority_work, self._hurry = anyio.Event(), anyio.Event(), anyio.Event()

    @property
    def in_hand(self) -> int:
        waiting = (owner for each in (self._priority, self._normal, self._resync) for owner in each)
        return (
            self._publishing + len(self._writer.pending) + sum(own.kind in self._started for own in waiting)
        )

    def start(self, kind: str) -> None:
        """Requests are held until the owners' kind is listed, or the cache would make things look missing."""
        self._started.add(kind)
        self._normal = {owner: self._normal[owner] for owner in in_turns(self._normal)}
        self._priority_work.set()
        self._work.set()

    def changed(self, owners: Iterable[Ref], cause: Cause, *, priority: bool = False) -> None:
        change = _Pending(cause, time.time())
        if self.standing_by and priority:
            self._hurry.set()
        for owner in () if self.standing_by else owners:
            is_waiting = owner in self._priority
            priority = priority and (is_waiting or self._is_within_quota(cause))
            self._priority_is_coalesced |= is_waiting or (priority and owner in self._normal)
            if priority:
                self._normal.pop(owner, None)
                self._priority_work.set()
            elif is_waiting:
                continue
            requests = self._priority if priority else self._normal
            # Of coalesced changes the first deletion says the most, and else the latest.
            if owner not in requests or requests[owner].cause.change != "deleted":
                requests[owner] = change
        self._work.set()

    def _is_within_quota(self, cause: Cause) -> bool:
        """A tenant can delete thousands of objects at once. Others' revocations must not wait for that."""
        if (now := time.monotonic()) > self._quota_began + QUOTA_SECONDS:
            self._quota_used, self._quota_began = Counter(), now
        self._quota_used[cause.cluster, cause.namespace] += 1
        return self._quota_used[cause.cluster, cause.namespace] <= PRIORITY_QUOTA

    def resync(self, owners: Iterable[Ref], *, force: bool = False) -> None:
        """Without `force`, only those whose last reconcile saw another state than the watcher has."""
        for owner in owners:
            self._resync[owner] = force or self._resync.get(owner, False)
        self._work.set()

    async def wait_for_room(self) -> None:
        """So that a long list is not held in memory. A full store must not hide a deletion."""
        began = anyio.current_time()
        while len(self._writer.pending) > BATCH_SIZE and not self._found_full_since(
            began - FULL_RETRY_SECONDS
        ):
            self._hurry.set()
            await anyio.sleep(BATCH_SECONDS / 10)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._run_priority)
            tasks.start_soon(self._run_batches)

    async def _run_priority(self) -> NoReturn:
        while True:
            await self._priority_work.wait()
            self._priority_work = anyio.Event()
            while changes := self._take(self._priority):
                entries = None if self._priority_is_coalesced else _entries_for(changes)
                self._priority_is_coalesced &= bool(self._priority)
                self._cache_owned_objects(changes)
                if not await self._publish(self._requests(Queue.PRIORITY, changes), entries):
                    self._priority, self._priority_is_coalesced = changes | self._priority, True
                    await anyio.sleep(FULL_RETRY_SECONDS / 2)

    async def _run_batches(self) -> NoReturn:
        while True:
            await self._work.wait()
            self._work, self._hurry, began = anyio.Event(), anyio.Event(), anyio.current_time()
            busy = len(self._writer.pending)
            more = await self._publish_batch()
            if self._found_full_since(began):
                self._work.set()
                await anyio.sleep(FULL_RETRY_SECONDS / 2)
            elif more:
                self._work.set()
            else:
                # The busier the cluster, the longer the wait, so that more of one owner's changes coalesce.
                with anyio.move_on_after(min(max(busy / 50, BATCH_SECONDS), LONGEST_BATCH_SECONDS)):
                    await self._hurry.wait()

    def _found_full_since(self, instant: float) -> bool:
        return self._bus.last_full is not None and self._bus.last_full[0] >= instant

    async def _publish_batch(self) -> bool:
        """Returns whether it left requests for the next batch."""
        if not self.standing_by:
            self._cache_owned_objects(self._index.owned_changed)
        changes = self._take_normal()
        resync = {} if len(changes) == BATCH_SIZE else self._take(self._resync)
        if not await self._publish([*self._requests(Queue.NORMAL, changes), *self._resync_requests(resync)]):
            self._normal, self._resync = changes | self._normal, self._resync | resync
        return BATCH_SIZE in (len(changes), len(resync))

    async def _publish(self, requests: list[_Outgoing], entries: list[str] | None = None) -> bool:
        """After these entries of the cache, or all. False if the store has no room."""
        self._publishing += 1
        try:
            await self._writer.flush(entries)
            await work_queue.enqueue(self._bus, requests)
        except StoreFull as refusal:
            self._bus.found_full(refusal)
            return False
        finally:
            self._publishing -= 1
        return True

    def _take_normal(self) -> dict[Ref, _Pending]:
        """They follow all entries, so a resync of those owners is needless, unless it is forced."""
        changes = self._take(self._normal)
        for owner in changes:
            if self._resync.get(owner) is False:
                del self._resync[owner]
        return changes

    def _take(self, pending: dict[Ref, T]) -> dict[Ref, T]:
        owners = list(islice((owner for owner in pending if owner.kind in self._started), BATCH_SIZE))
        return {owner: pending.pop(owner) for owner in owners}

    def _cache_owned_objects(self, owners: Iterable[Ref]) -> None:
        for owner in self._index.owned_changed.intersection(owners):
            self._index.owned_changed.remove(owner)
            objects = self._index.owned.get(owner, ())
            write = self._writer.put if objects else self._writer.remove
            write(cache.owned_subject(owner), cache.encode_owned(owner, objects, self._bus.room))

    def _requests(self, queue: Queue, changes: dict[Ref, _Pending]) -> list[_Outgoing]:
        return [self._request(queue, owner, change) for owner, change in changes.items()]

    def _request(self, queue: Queue, owner: Ref, change: _Pending) -> _Outgoing:
        cause = change.cause
        about = {
            "tokenherd.object": f"{cause.cluster}/{cause.kind}/{cause.namespace}/{cause.name}",
            "tokenherd.change": "deleted" if cause.change == "deleted" else "seen",
        }
        with self._tracer.start_as_current_span(f"watch {cause.kind}", attributes=about):
            request = Request(versioned_json.FORMAT, owner, cause, self._index.digest(owner), change.noticed)
            return queue, request, current_traceparent()

    def _resync_requests(self, owners: dict[Ref, bool]) -> Iterator[_Outgoing]:
        for owner, force in owners.items():
            digest, last = "" if force else self._index.digest(owner), self._index.reconciled.get(owner)
            if force or not (last and last.digest == digest):
                with self._tracer.start_as_current_span("resync", attributes={"tokenherd.owner": owner.key}):
                    traceparent = current_traceparent()
                yield Queue.NORMAL, Request(versioned_json.FORMAT, owner, RESYNC, digest), traceparent


def _entries_for(changes: dict[Ref, _Pending]) -> list[str]:
    """The subjects in the cache that these changes have written to."""
    causes = (change.cause for change in changes.values())
    objects = (
        Ref(each.cluster or "", each.kind or "", each.namespace or "", each.name or "") for each in causes
    )
    return [*map(cache.object_subject, objects), *map(cache.owned_subject, changes)]


def in_turns(owners: Iterable[Ref]) -> list[Ref]:
    """One of each namespace, then a second of each: a large namespace must not hold up the rest."""
    counts: Counter[str] = Counter()

    def turn(owner: Ref) -> int:
        counts[owner.namespace] += 1
        return counts[owner.namespace]

    return sorted(owners, key=turn)
