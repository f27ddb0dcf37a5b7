"""Writing the cache, and knowing what it holds: so that nothing is written twice, and a wrong entry shows."""

import anyio
from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import cache, kv
from tokenherd.bus.connection import AT_ONCE, Ack, Bus, StoreFull
from tokenherd.bus.consumers import scan
from tokenherd.bus.streams import CHANGES, stream_info
from tokenherd.concurrency import for_each, in_batches


class _Stored(Struct, frozen=True, gc=False):
    sequence: int
    body: int  # Its hash.


class _Write(Struct, frozen=True, gc=False):
    body: bytes
    is_tombstone: bool


class CacheWriter:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._stored: dict[int, _Stored] = {}  # By the hash of the subject. Tombstones are left out.
        self._writing = anyio.Lock(fast_acquire=True)
        self.pending: dict[str, _Write] = {}  # By subject.

    def found(self, message: Msg) -> None:
        """An entry that an earlier watcher wrote."""
        self._stored[hash(message.subject)] = _Stored(message.metadata.sequence.stream, hash(message.data))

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
        """What is refused for want of room stays pending."""
        async with self._writing:
            for batch in in_batches(list(self.pending.items()), AT_ONCE):
                if refusal := await self._write(batch):
                    self._bus.found_full(refusal)
                    return await self._delete_outdated()

    async def verify(self) -> bool:
        """Deletes tombstones, and entries that others wrote. False if some of ours are missing."""
        async with self._writing:
            last = (await stream_info(self._bus, CHANGES)).state.last_seq
            missing = {stored.sequence: key for key, stored in self._stored.items()}
        unknown = []

        async def visit(message: Msg) -> None:
            sequence = message.metadata.sequence.stream
            if missing.pop(sequence, None) is None and sequence <= last:
                unknown.append(sequence)

        await scan(self._bus, CHANGES, cache.EVERYTHING, visit, headers_only=True)
        await for_each(unknown, lambda sequence: kv.forget(self._bus, CHANGES, sequence), at_once=2)
        intact = True
        for sequence, key in missing.items():
            async with self._writing:
                # We may have replaced it meanwhile, or a replica that is behind may have served the scan.
                is_current = (stored := self._stored.get(key)) and stored.sequence == sequence
                if is_current and not await kv.exists(self._bus, CHANGES, sequence):
                    del self._stored[key]
                    intact = False
        return intact

    async def _write(self, batch: list[tuple[str, _Write]]) -> StoreFull | None:
        refusal = None
        sent = [await self._bus.send(subject, write.body) for subject, write in batch]
        for (subject, write), request in zip(batch, sent, strict=True):
            try:
                sequence = (await request.answer(Ack)).seq
            except StoreFull as error:
                refusal = error
                continue
            if write.is_tombstone:
                self._stored.pop(hash(subject), None)
            else:
                self._stored[hash(subject)] = _Stored(sequence, hash(write.body))
            if self.pending[subject] is write:
                del self.pending[subject]
        return refusal

    async def _delete_outdated(self) -> None:
        """A full store takes no tombstone, but it lets an entry go. A worker then reads that object live."""
        for subject in list(self.pending):
            if stored := self._stored.pop(hash(subject), None):
                # Not a purge of the subject: NATS 2.9 goes on counting those bytes as used.
                await kv.forget(self._bus, CHANGES, stored.sequence)
