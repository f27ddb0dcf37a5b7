"""Repeating a wake that no pass has followed. A change wakes its owner once, so nothing else would."""

from typing import NoReturn

import anyio
from msgspec.structs import replace

from tokenherd.bus.backlog import waiting_in
from tokenherd.bus.connection import Bus
from tokenherd.bus.work import Lane, Wake, wake_all
from tokenherd.model.refs import Ref

PATIENCE = 5
CHECK_SECONDS = 2


class Reminders:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._unanswered: dict[Ref, tuple[float, Wake]] = {}

    async def wake(self, wakes: list[Wake]) -> None:
        due = anyio.current_time() + PATIENCE
        self._unanswered.update((wake.owner, (due, wake)) for wake in wakes)
        await wake_all(self._bus, wakes)

    def answered(self, owner: Ref) -> None:
        self._unanswered.pop(owner, None)

    async def remind_for_ever(self) -> NoReturn:
        """Once, and in the bulk lane, in case the other is stuck. Behind a backlog, silence means nothing."""
        while True:
            await anyio.sleep(CHECK_SECONDS)
            if self._unanswered and await waiting_in(self._bus, Lane.BULK) == 0:
                now = anyio.current_time()
                late = [wake for due, wake in self._unanswered.values() if due <= now]
                for wake in late:
                    self.answered(wake.owner)
                await wake_all(self._bus, (replace(wake, lane=Lane.BULK) for wake in late))
