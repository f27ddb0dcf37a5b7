"""One owner's place in the journal. Winning the append of a plan is the claim on that owner."""

import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from tokenherd.bus import journal, kv
from tokenherd.bus.connection import Bus, TooLarge
from tokenherd.bus.streams import JOURNAL
from tokenherd.model.events.types import Event
from tokenherd.model.journal import Entry, Intent, Memory
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json

_NO_ENTRY = Entry(versioned_json.FORMAT, "done", Memory())


class Busy(Exception):
    """Another worker has the owner."""

    def __init__(self, retry_in: float = 0.02) -> None:
        self.retry_in = retry_in


class Journal:
    def __init__(self, bus: Bus, owner: Ref, claim_seconds: float, on_renewal: Callable[[], Awaitable[None]]):
        self._bus, self._claim_seconds, self._on_renewal = bus, claim_seconds, on_renewal
        self._subject = journal.entry_subject(owner)
        self._sequence = 0
        self.entry = _NO_ENTRY
        self.claimed = False

    async def open(self) -> None:
        last = await kv.read(self._bus, JOURNAL, self._subject, Entry)
        self._stand_at(last.sequence, last.record or _NO_ENTRY)
        left = self.entry.claimed_until - time.time()
        # No worker wrote a claim that runs for much longer than one can.
        if 0 < left < max(4 * self._claim_seconds, 60):
            age = self._claim_seconds - left
            raise Busy(min(max(age, 0.02), left, 1))

    def has_reconciled(self, digest: str | None) -> bool:
        """Whether that state, or for None any state, was reconciled, and nothing has fallen due since."""
        entry = self.entry
        is_due = entry.requeue_at is not None and entry.requeue_at <= time.time()
        return bool(entry.digest) and digest in (None, entry.digest) and not is_due

    async def plan(self, memory: Memory, findings: tuple[Event, ...], intents: tuple[Intent, ...]) -> None:
        until = time.time() + self._claim_seconds
        await self._append(Entry(versioned_json.FORMAT, "planned", memory, until, findings, intents))
        self.claimed = True

    async def hold(self) -> None:
        """Before each write. The renewal fails if the claim has lapsed and been taken."""
        if self.entry.claimed_until - time.time() < self._claim_seconds * 2 / 3:
            await self._append(replace(self.entry, claimed_until=time.time() + self._claim_seconds))
            await self._on_renewal()

    async def give_up(self) -> None:
        """Lets the claim lapse now. The next pass settles the plan, as after a crash."""
        if self.claimed:
            await self._append(replace(self.entry, claimed_until=0))

    async def done(self, entry: Entry) -> None:
        """One with no digest says that nothing is left of the owner. The watcher then deletes it."""
        if entry != self.entry and (entry.digest or self._sequence):
            await self._append(entry)
        self.claimed = False

    async def _append(self, entry: Entry) -> None:
        try:
            sequence = await kv.swap(self._bus, self._subject, self._sequence, entry)
        except TooLarge:
            # These are only hints, and anyone can add to them by marking objects of their own.
            lean = replace(entry, memory=replace(entry.memory, objects=frozenset(), asked=None, failures={}))
            sequence = await kv.swap(self._bus, self._subject, self._sequence, lean)
        if sequence is None:
            self.claimed = False
            raise Busy
        self._stand_at(sequence, entry)

    def _stand_at(self, sequence: int, entry: Entry) -> None:
        self._sequence, self.entry = sequence, entry
