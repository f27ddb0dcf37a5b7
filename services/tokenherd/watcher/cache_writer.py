"""Writing the cache, and knowing what it holds: so that nothing is written twice, and a wrong entry shows.

Each write expects the sequence of the entry that it replaces. So one that a deposed watcher sends late is
refused if its successor has written that entry.
"""

import math
import time
from array import array
from bisect import bisect_left
from collections.abc import Container, Iterable, Sequence

import anyio
from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import cache, kv
from tokenherd.bus.connection import AT_ONCE, Bus, StoreFull
from tokenherd.bus.consumers import scan
from tokenherd.bus.streams import CHANGES, stream_info
from tokenherd.concurrency import for_each, in_batches
from tokenherd.watcher.cache_contents import CacheContents, key_of
from tokenherd.watcher.leases import LeaseHolder

TOMBSTONE_SECONDS = 60  # For other watchers to read one in.


class _Write(Struct, frozen=True, gc=False):
    body: bytes
    is_tombstone: bool


class CacheWriter:
    def __init__(self, bus: Bus, leases: LeaseHolder) -> None:
        self._bus, self._leases = bus, leases
        self._contents = CacheContents()
        self._writing = anyio.Lock(fast_acquire=True)
        self.pending: dict[str, _Write] = {}  # By subject.

    def found(self, message: Msg) -> bool:
        """An entry that another watcher wrote. False if just that was known."""
        key = key_of(message.subject)
        was_known = self._contents.has(key, message.data)
        self._contents.add(key, message.metadata.sequence.stream, message.data)
        return not was_known

    def gone(self, subject: str) -> None:
        self._contents.discard(key_of(subject))

    def put(self, subject: str, body: bytes) -> bool:
        """False if the cache has just that."""
        pending = self.pending.get(subject)
        if pending.body == body if pending else self._contents.has(key_of(subject), body):
            return False
        self.pending[subject] = _Write(body, is_tombstone=False)
        return True

    def remove(self, subject: str, tombstone: bytes) -> None:
        if subject in self.pending or self._sequence_of(subject):
            self.pending[subject] = _Write(tombstone, is_tombstone=True)

    async def flush(self, subjects: Iterable[str] | None = None) -> None:
        """Writes what is pending, or only on these subjects. What is refused for want of room stays pending.

        Raises Deposed, so that no request follows.
        """
        for batch in in_batches(list(self.pending if subjects is None else subjects), AT_ONCE):
            async with self._writing:
                writes = {subject: self.pending[subject] for subject in batch if subject in self.pending}
                if refusal := await self._write(writes):
                    self._bus.found_full(refusal)
                    await self._delete_outdated()
                    break
        await self._leases.confirm()

    async def verify(self, watched: Container[str]) -> bool:
        """Deletes tombstones, and what others wrote. False if the cache was wrong about some object."""
        may_write = self._leases.may_write
        kept_since = time.time() - TOMBSTONE_SECONDS if self._leases.shared.is_set() else math.inf
        async with self._writing:
            last = (await stream_info(self._bus, CHANGES)).state.last_seq
        known, unknown, old = array("Q"), [], []

        async def visit(message: Msg) -> None:
            sequence = message.metadata.sequence.stream
            if sequence == self._sequence_of(message.subject):
                known.append(sequence)
            elif sequence <= last:
                unknown.append(message.subject)
                if message.metadata.timestamp.timestamp() < kept_since:
                    old.append((cache.cluster_of(message.subject), sequence))

        await scan(self._bus, CHANGES, cache.EVERYTHING, visit, headers_only=True)
        missing = [each for each in self._contents.sequences() if not _is_among(known, each[1])]
        await self._leases.confirm()
        intact = not await self._remove_unseen(each for each in unknown if cache.cluster_of(each) in watched)
        ours = (sequence for cluster, sequence in old if may_write(cluster))
        await for_each(ours, lambda sequence: kv.forget(self._bus, CHANGES, sequence), at_once=2)
        for key, sequence in missing:
            async with self._writing:
                # We may have written it meanwhile, or a replica that is behind may have served the scan.
                is_current = self._contents.sequence(key) == sequence and may_write(key[0])
                if is_current and not await kv.exists(self._bus, CHANGES, sequence):
                    self._contents.discard(key)
                    intact = False
        return intact

    async def _remove_unseen(self, subjects: Iterable[str]) -> bool:
        """Entries of objects that this watcher never saw, as a replica that is behind can hide them.

        Workers and other watchers believe those, so each gets a tombstone. True if there were any.
        """
        found = False
        for batch in in_batches(subjects, AT_ONCE):
            changes = map(cache.change_in, batch, await kv.read_all(self._bus, CHANGES, batch))
            for subject, change in zip(batch, changes, strict=True):
                if change and change.snapshot and not (subject in self.pending or self._sequence_of(subject)):
                    self.pending[subject] = _Write(cache.encode_tombstone(change.ref, ""), is_tombstone=True)
                    found = True
        if found:
            await self.flush()
        return found

    def _sequence_of(self, subject: str) -> int:
        return self._contents.sequence(key_of(subject))

    async def _write(self, batch: dict[str, _Write]) -> StoreFull | None:
        expected = {subject: self._sequence_of(subject) for subject in batch}
        await self._leases.confirm()
        while True:
            sent, conflicts, refusal = {}, [], None
            for subject, sequence in expected.items():
                if self._leases.may_write(cache.cluster_of(subject)):
                    sent[subject] = await kv.send_swap(self._bus, subject, sequence, batch[subject].body)
                else:
                    del self.pending[subject]  # The cluster's new watcher lists it.
            for subject, request in sent.items():
                try:
                    if stored_at := await kv.swapped(request):
                        self._wrote(subject, stored_at, batch[subject])
                    else:
                        conflicts.append(subject)
                except StoreFull as error:
                    refusal = error
            if refusal or not conflicts:
                return refusal
            # In this order. If the lease is still ours afterwards, what we found is not a successor's.
            expected = dict(
                zip(conflicts, await kv.last_sequences(self._bus, CHANGES, conflicts), strict=True)
            )
            await self._leases.confirm(within=0)

    def _wrote(self, subject: str, sequence: int, write: _Write) -> None:
        if write.is_tombstone:
            self.gone(subject)
        else:
            self._contents.add(key_of(subject), sequence, write.body)
        if self.pending[subject] is write:
            del self.pending[subject]

    async def _delete_outdated(self) -> None:
        """A full store takes no tombstone, but it lets an entry go. A worker then reads that object live."""
        for subject in list(self.pending):
            if self._leases.may_write(cache.cluster_of(subject)) and (sequence := self._sequence_of(subject)):
                self.gone(subject)
                # Not a purge of the subject: NATS 2.9 goes on counting those bytes as used.
                await kv.forget(self._bus, CHANGES, sequence)


def _is_among(ascending: Sequence[int], number: int) -> bool:
    place = bisect_left(ascending, number)
    return place < len(ascending) and ascending[place] == number
