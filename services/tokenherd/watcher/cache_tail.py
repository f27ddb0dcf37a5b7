"""Reading the cache into the index: at the start, and then for the clusters that other watchers have."""

from functools import partial
from typing import NoReturn

import anyio
from nats.aio.msg import Msg

from tokenherd.bus import cache
from tokenherd.bus.connection import Bus
from tokenherd.bus.consumers import scan
from tokenherd.bus.streams import CHANGES, stream_info
from tokenherd.model.refs import Ref
from tokenherd.watcher.changes import ChangeHandler
from tokenherd.watcher.index import Index


class CacheTail:
    def __init__(
        self, bus: Bus, index: Index, handler: ChangeHandler, kinds: set[str], shared: anyio.Event
    ) -> None:
        self._bus, self._index, self._handler, self._kinds, self._shared = bus, index, handler, kinds, shared
        self.watched: set[str] = set()  # The clusters whose entries this watcher writes itself.
        self._unseen: set[Ref] = set()
        self._visited = self._complete_to = 0  # Sequences of the stream.
        self._loaded, self._at_end = anyio.Event(), anyio.Event()
        self._attempt = anyio.CancelScope()

    async def run(self) -> NoReturn:
        if not self._shared.is_set():  # A lone watcher would only read its own writes.
            await scan(self._bus, CHANGES, cache.EVERYTHING, self._visit)
            self._loaded.set()
            await self._shared.wait()
        while True:
            with anyio.CancelScope() as self._attempt:
                self._visited = self._complete_to = 0
                self._unseen = self._index.refs_beyond(self.watched, self._kinds)
                at_end = partial(self._reached_the_end, await self._last_sequence())
                await scan(self._bus, CHANGES, cache.EVERYTHING, self._visit, then_follow=at_end)

    def reload(self) -> None:
        """Only reading it all shows an entry that was removed with no tombstone, or never written."""
        self._complete_to = 0
        self._attempt.cancel()

    async def catch_up(self) -> None:
        """Waits until the index has all that the cache has now."""
        if not self._shared.is_set():
            return await self._loaded.wait()
        last = await self._last_sequence()
        for _ in range(2):  # The last message may be deleted before it is read. Two rounds are enough then.
            if not self._loaded.is_set() or self._complete_to < last:
                await self._at_end.wait()

    async def _last_sequence(self) -> int:
        return (await stream_info(self._bus, CHANGES)).state.last_seq

    async def _visit(self, message: Msg) -> None:
        self._visited = message.metadata.sequence.stream
        if cache.cluster_of(message.subject) not in self.watched:
            self._unseen.discard(self._handler.load(message, self._kinds))

    def _reached_the_end(self, last_at_start: int) -> None:
        if self._attempt.cancel_called:
            return
        while self._unseen:
            if (ref := self._unseen.pop()).cluster not in self.watched:
                self._handler.unload(ref)
        self._complete_to = max(self._visited, last_at_start)
        self._loaded.set()
        self._at_end.set()
        self._at_end = anyio.Event()
