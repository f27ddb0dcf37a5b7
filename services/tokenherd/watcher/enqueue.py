"""Publishing reconcile requests, each after the cache entries that it is about.

A lone change goes at once, and a stream of them in batches. What waits here is lost with the connection to
NATS. The resync that follows finds it again.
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

BATCH_SECONDS, LONGEST_BATCH_SECONDS = 0.1, 1  # A priority request ends the wait.
# Past so many priority requests in so many seconds, a namespace's further ones are normal.
PRIORITY_QUOTA, QUOTA_SECONDS = 100, 5
BATCH_SIZE = 1000  # Priority work waits for at most one batch of the rest.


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
        self.standing_by = (
            False  # Only the watcher of the local cluster enqueues. The others write the cache.
        )
        self._publishing = False
        self._quota_used: Counter[tuple[str | None, str | None]] = Counter()
        self._quota_began = 0.0
        self._work, self._hurry = anyio.Event(), anyio.Event()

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
        self._work.set()

    def changed(self, owners: Iterable[Ref], cause: Cause, *, priority: bool = False) -> None:
        change = _Pending(cause, time.time())
        if self.standing_by and priority:
            self._hurry.set()
        for owner in () if self.standing_by else owners:
            priority = priority and (owner in self._priority or self._is_within_quota(cause))
            if priority:
                self._normal.pop(owner, None)
                self._hurry.set()
            elif owner in self._priority:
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

    async def run(self) -> NoReturn:
        while True:
            await self._work.wait()
            self._work, self._hurry, began = anyio.Event(), anyio.Event(), anyio.current_time()
            self._publishing, busy = True, len(self._writer.pending)
            more = await self._publish()
            self._publishing = False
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

    async def _publish(self) -> bool:
        """Returns whether it left requests for the next batch."""
        self._cache_owned_objects()
        priority, normal = self._take(self._priority), self._take(self._normal)
        for owner in (*priority, *normal):
            if self._resync.get(owner) is False:
                del self._resync[owner]
        resync = {} if len(normal) == BATCH_SIZE else self._take(self._resync)
        requests = [
            *(self._request(Queue.PRIORITY, *each) for each in priority.items()),
            *(self._request(Queue.NORMAL, *each) for each in normal.items()),
            *self._resync_requests(resync),
        ]
        await self._writer.flush()
        try:
            await work_queue.enqueue(self._bus, requests)
        except StoreFull as refusal:
            self._bus.found_full(refusal)
            self._priority, self._normal = priority | self._priority, normal | self._normal
            self._resync = self._resync | resync
        return BATCH_SIZE in (len(priority), len(normal), len(resync))

    def _take(self, pending: dict[Ref, T]) -> dict[Ref, T]:
        owners = list(islice((owner for owner in pending if owner.kind in self._started), BATCH_SIZE))
        return {owner: pending.pop(owner) for owner in owners}

    def _cache_owned_objects(self) -> None:
        while self._index.owned_changed and not self.standing_by:
            owner = self._index.owned_changed.pop()
            objects = self._index.owned.get(owner, ())
            write = self._writer.put if objects else self._writer.remove
            write(cache.owned_subject(owner), cache.encode_owned(owner, objects, self._bus.room))

    def _request(self, queue: Queue, owner: Ref, change: _Pending) -> tuple[Queue, Request, str]:
        cause = change.cause
        about = {
            "tokenherd.object": f"{cause.cluster}/{cause.kind}/{cause.namespace}/{cause.name}",
            "tokenherd.change": "deleted" if cause.change == "deleted" else "seen",
        }
        with self._tracer.start_as_current_span(f"watch {cause.kind}", attributes=about):
            request = Request(versioned_json.FORMAT, owner, cause, self._index.digest(owner), change.noticed)
            return queue, request, current_traceparent()

    def _resync_requests(self, owners: dict[Ref, bool]) -> Iterator[tuple[Queue, Request, str]]:
        for owner, force in owners.items():
            digest, last = "" if force else self._index.digest(owner), self._index.reconciled.get(owner)
            if force or not (last and last.digest == digest):
                with self._tracer.start_as_current_span("resync", attributes={"tokenherd.owner": owner.key}):
                    traceparent = current_traceparent()
                yield Queue.NORMAL, Request(versioned_json.FORMAT, owner, RESYNC, digest), traceparent


def in_turns(owners: Iterable[Ref]) -> list[Ref]:
    """One of each namespace, then a second of each: a large namespace must not hold up the rest."""
    counts: Counter[str] = Counter()

    def turn(owner: Ref) -> int:
        counts[owner.namespace] += 1
        return counts[owner.namespace]

    return sorted(owners, key=turn)
