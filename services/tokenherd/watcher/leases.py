"""Holding leases on clusters. A watcher keeps its leases for as long as it answers the others' pings.

So nothing is stored at rest, and no clocks are compared. Every watcher computes the same spread, and
whichever first finds the record outdated replaces it by a compare-and-swap.
"""

import asyncio
import math
import secrets
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import anyio
from anyio.abc import TaskStatus
from nats.aio.msg import Msg

from tokenherd.bus import kv
from tokenherd.bus.connection import Bus, BusError, NoResponders, StoreFull
from tokenherd.bus.streams import JOURNAL
from tokenherd.concurrency import for_each
from tokenherd.model.bus.leases import MAX_WATCHERS, MOVES_AT_ONCE, Leases, spread
from tokenherd.model.events.subjects import escape
from tokenherd.model.refs import LOCAL
from tokenherd.model.text import versioned_json

RECORD = "tokenherd.journal.leases"
PING, CHANGED = "tokenherd.watchers.ping.", "tokenherd.watchers.leases"  # No stream keeps these.
CHECK_SECONDS = 1
HAND_OVER_SECONDS = 110  # Within the chart's terminationGracePeriodSeconds.
MISSED_PINGS = 2  # Each after 5 s. They are counted, not timed, so a watcher that was frozen deposes nobody.
# It outlasts a connection, so that a watcher that reconnects does not wait for its own leases.
NAME = f"{socket.gethostname()[:63]}-{secrets.token_hex(4)}"

_NO_LEASES = Leases(versioned_json.FORMAT)


class Deposed(BusError):
    """It has missed changes for a time, and starts afresh as it does after a lost connection."""


class LeaseHolder:
    def __init__(self, bus: Bus, known_clusters: Callable[[], frozenset[str]], name: str = NAME) -> None:
        self._bus, self._known_clusters, self._name = bus, known_clusters, name
        self.record, self._sequence = _NO_LEASES, 0
        self._read_at = self._changed_at = -math.inf
        self._reading = anyio.Lock(fast_acquire=True)
        self._missed: Counter[str] = Counter()
        self._check, self._is_running, self._stopping = anyio.Event(), True, False
        self.changed = anyio.Event()  # It is replaced after each change.
        self.shared = anyio.Event()  # There is another watcher, or there has been.

    @property
    def held(self) -> set[str]:
        return {cluster for cluster, holder in self.record.holders.items() if holder == self._name}

    def may_write(self, cluster: str) -> bool:
        """What is cached of a cluster with no lease is left to the watcher of the local one."""
        return self.record.holders.get(cluster, self.record.holders.get(LOCAL)) == self._name

    def check_now(self, _: object = None) -> None:
        self._check.set()

    async def confirm(self, *, within: float = 2 * CHECK_SECONDS) -> None:
        """Reads the record, unless that was done within so many seconds."""
        if anyio.current_time() - self._read_at >= within:
            async with self._reading:
                await self._read()

    async def hand_over(self) -> None:
        """Before a clean stop. It goes on watching each cluster until that one's turn to move comes."""
        self._stopping = True
        with anyio.move_on_after(HAND_OVER_SECONDS):
            while self._is_running and self.record.left_to_move(self._name) > MOVES_AT_ONCE:
                await self.changed.wait()

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        pings = asyncio.Queue[Msg]()
        await self._bus.subscribe(PING + escape(self._name), pings.put_nowait)
        await self._bus.subscribe(CHANGED, self.check_now)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._answer, pings)
                await self.confirm()
                with anyio.move_on_after(CHECK_SECONDS):  # NATS says at once if a predecessor is dead.
                    await self._ping_others()
                await self._update()
                task_status.started()
                tasks.start_soon(self._keep_pinging)
                while True:
                    with anyio.move_on_after(CHECK_SECONDS):
                        await self._check.wait()
                    self._check = anyio.Event()
                    await self._update()
        finally:
            self._is_running = False
            self.changed.set()
            with anyio.move_on_after(0.5, shield=True), suppress(BusError):
                await self._update(leaving=True)

    async def _update(self, *, leaving: bool = False) -> None:
        async with self._reading:
            try:
                while not await self._try_update(leaving):
                    await anyio.sleep(0.01)
            except StoreFull as refusal:
                self._bus.found_full(refusal)

    async def _try_update(self, leaving: bool) -> bool:
        await self._read()
        others = (each for each in self.record.watchers if each != self._name)
        watchers = {each: self.record.watchers[each] for each in others if self._missed[each] < MISSED_PINGS}
        if not leaving and len(watchers) < MAX_WATCHERS:
            watchers[self._name] = self._known_clusters()
        stopping = frozenset(
            each
            for each in watchers
            if (self._stopping if each == self._name else each in self.record.leaving)
        )
        is_due = anyio.current_time() > self._changed_at + CHECK_SECONDS
        holders = spread(
            watchers,
            self.record.holders,
            hurry=is_due and watchers == self.record.watchers,
            moves=MOVES_AT_ONCE if is_due or watchers.keys() - self.record.watchers.keys() else 0,
            leaving=stopping,
        )
        wanted = Leases(versioned_json.FORMAT, watchers, holders, stopping)
        if wanted != self.record:
            if (sequence := await kv.swap(self._bus, RECORD, self._sequence, wanted)) is None:
                return False
            self._take(sequence, wanted)
            await self._bus.notify(CHANGED)
        return True

    async def _read(self) -> None:
        began = anyio.current_time()
        stored = await kv.read(self._bus, JOURNAL, RECORD, Leases)
        record, name = stored.record or _NO_LEASES, self._name
        was_removed = name in self.record.watchers and name not in record.watchers
        if was_removed or self.record.holders.get(LOCAL) == name != record.holders.get(LOCAL):
            raise Deposed("this watcher has lost its leases, as after a freeze")
        self._read_at = began
        if stored.sequence != self._sequence:
            self._take(stored.sequence, record)

    def _take(self, sequence: int, record: Leases) -> None:
        self._sequence, self.record, self._changed_at = sequence, record, anyio.current_time()
        self._missed = Counter({each: self._missed[each] for each in record.watchers})
        if self._name in record.watchers and len(record.watchers) > 1:
            self.shared.set()
        self.changed.set()
        self.changed = anyio.Event()

    async def _answer(self, pings: asyncio.Queue[Msg]) -> NoReturn:
        while True:
            if reply := (await pings.get()).reply:
                await self._bus.notify(reply)

    async def _keep_pinging(self) -> NoReturn:
        while True:
            await anyio.sleep(CHECK_SECONDS)
            await self._ping_others()

    async def _ping_others(self) -> None:
        await for_each(self.record.watchers.keys() - {self._name}, self._ping, at_once=MAX_WATCHERS)

    async def _ping(self, other: str) -> None:
        try:
            await (await self._bus.send(PING + escape(other), b"")).reply()
            self._missed[other] = 0
        except BusError as error:
            if other in self.record.watchers:
                self._missed[other] += MISSED_PINGS if isinstance(error, NoResponders) else 1
                self.check_now()
