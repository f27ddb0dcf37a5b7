"""Writing the cache, and knowing what it holds: so that nothing is written twice, and a wrong entry shows.

Each write expects the sequence of the entry that it replaces. So one that a deposed watcher sends late is
refused if its successor has written that entry.
"""

import math
import sys
import time

import anyio
from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import cache, kv
from tokenherd.bus.connection import AT_ONCE, Bus, StoreFull
from tokenherd.bus.consumers import scan
from tokenherd.bus.streams import CHANGES, stream_info
from tokenherd.concurrency import for_each, in_batches
from tokenherd.watcher.leases import LeaseHolder

TOMBSTONE_SECONDS = 60  # For other watchers to read one in.


class _Stored(Struct, frozen=True, gc=False):
    sequence: int
    body: int  # Its hash.
    cluster: str

    @classmethod
    def of(cls, subject: str, sequence: int, body: bytes) -> "_Stored":
        return cls(sequence, hash(body), sys.intern(cache.cluster_of(subject)))


class _Write(Struct, frozen=True, gc=False):
    body: bytes
    is_tombstone: bool


class CacheWriter:
    def __init__(self, bus: Bus, leases: LeaseHolder) -> None:
        self._bus, self._leases = bus, leases
        self._stored: dict[int, _Stored] = {}  # By the hash of the subject. Tombstones are left out.
        self._writing = anyio.Lock(fast_acquire=True)
        self.pending: dict[str, _Write] = {}  # By subject.

    def found(self, message: Msg) -> bool:
        """An entry that another watcher wrote. False if just that was known."""
        before = self._stored.get(hash(message.subject))
        now = _Stored.of(message.subject, message.metadata.sequence.stream, message.data)
        self._stored[hash(message.subject)] = now
        return not (before and before.body == now.body)

    def gone(self, subject: str) -> None:
        self._stored.pop(hash(subject), None)

    def put(self, subject: str, body: bytes) -> bool:
        """False if the cache has just that."""
        pending, stored = self.pending.get(subject), self._stored.get(hash(subject))
        if pending.body == body if pending else stored and stored.body == hash(body):
            return False
        self.pending[subject] = _Write(body, is_tombstone=False)
        return True

    def remove(self, subject: str, tombstone: bytes) -> None:
        if subject in self.pending or hash(subject) in self._stored:
            self.pending[subject] = _Write(tombstone, is_tombstone=True)

    async def flush(self) -> None:
        """What is refused for want of room stays pending. Raises Deposed, so that no request follows."""
        async with self._writing:
            for batch in in_batches(list(self.pending.items()), AT_ONCE):
                if refusal := await self._write(dict(batch)):
                    self._bus.found_full(refusal)
                    await self._delete_outdated()
                    break
            await self._leases.confirm()

    async def verify(self) -> bool:
        """Deletes tombstones, and entries that others wrote. False if some of ours are missing."""
        may_write = self._leases.may_write
        kept_since = time.time() - TOMBSTONE_SECONDS if self._leases.shared.is_set() else math.inf
        async with self._writing:
            last = (await stream_info(self._bus, CHANGES)).state.last_seq
            missing = {stored.sequence: key for key, stored in self._stored.items()}
        unknown = []

        async def visit(message: Msg) -> None:
            sequence = message.metadata.sequence.stream
            is_unknown = missing.pop(sequence, None) is None and sequence <= last
            if is_unknown and message.metadata.timestamp.timestamp() < kept_since:
                unknown.append((cache.cluster_of(message.subject), sequence))

        await scan(self._bus, CHANGES, cache.EVERYTHING, visit, headers_only=True)
        await self._leases.confirm()
        ours = (sequence for cluster, sequence in unknown if may_write(cluster))
        await for_each(ours, lambda sequence: kv.forget(self._bus, CHANGES, sequence), at_once=2)
        intact = True
        for sequence, key in missing.items():
            async with self._writing:
                # We may have replaced it meanwhile, or a replica that is behind may have served the scan.
                stored = self._stored.get(key)
                is_current = stored and stored.sequence == sequence and may_write(stored.cluster)
                if is_current and not await kv.exists(self._bus, CHANGES, sequence):
                    del self._stored[key]
                    intact = False
        return intact

    async def _write(self, batch: dict[str, _Write]) -> StoreFull | None:
        expected = {
            each: stored.sequence if (stored := self._stored.get(hash(each))) else 0 for each in batch
        }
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
            self._stored[hash(subject)] = _Stored.of(subject, sequence, write.body)
        if self.pending[subject] is write:
            del self.pending[subject]

    async def _delete_outdated(self) -> None:
        """A full store takes no tombstone, but it lets an entry go. A worker then reads that object live."""
        for subject in list(self.pending):
            if self._leases.may_write(cache.cluster_of(subject)) and (
                stored := self._stored.pop(hash(subject), None)
            ):
                # Not a purge of the subject: NATS 2.9 goes on counting those bytes as used.
                await kv.forget(self._bus, CHANGES, stored.sequence)
