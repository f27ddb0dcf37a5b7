"""One owner's journal entry. It is both the lease on that owner and the outbox for its audit events.

Each append expects the sequence of the last one, so of two workers only one gets the lease.
"""

import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from tokenherd.bus import journal, kv
from tokenherd.bus.connection import Bus, TooLarge
from tokenherd.bus.streams import JOURNAL
from tokenherd.model.bus.journal import Entry, JournalState, PendingWrite
from tokenherd.model.events.types import Event
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json

_NO_ENTRY = Entry(versioned_json.FORMAT, "done", JournalState())


class Busy(Exception):
    """The reconcile has to begin again, most often since another worker has the owner."""

    def __init__(self, retry_in: float = 0.02) -> None:
        self.retry_in = retry_in


class Journal:
    def __init__(self, bus: Bus, owner: Ref, lease_seconds: float, on_renewal: Callable[[], Awaitable[None]]):
        self._bus, self._lease_seconds, self._on_renewal = bus, lease_seconds, on_renewal
        self._subject = journal.entry_subject(owner)
        self._sequence, self._renewed_at = 0, time.time()
        self.entry = _NO_ENTRY
        self.leased = False

    async def open(self) -> None:
        last = await kv.read(self._bus, JOURNAL, self._subject, Entry)
        self._sequence, self.entry = last.sequence, last.record or _NO_ENTRY
        left = self.entry.leased_until - time.time()
        # A lease that runs much longer than any worker takes one is forged.
        if 0 < left < max(4 * self._lease_seconds, 60):
            age = self._lease_seconds - left
            raise Busy(min(max(age, 0.02), left, 1))

    def has_reconciled(self, digest: str | None) -> bool:
        """Whether that state, or for None any state, was reconciled, and nothing has fallen due since."""
        entry = self.entry
        is_due = entry.requeue_at is not None and entry.requeue_at <= time.time()
        return bool(entry.digest) and digest in (None, entry.digest) and not is_due

    async def plan(
        self,
        state: JournalState,
        observed_events: tuple[Event, ...],
        pending_writes: tuple[PendingWrite, ...],
    ) -> None:
        until = time.time() + self._lease_seconds
        await self._append(
            Entry(versioned_json.FORMAT, "planned", state, until, observed_events, pending_writes)
        )
        self.leased = True

    async def renew(self) -> None:
        """Before each write, and after each read. It fails if another worker has taken the lease.

        With no lease yet it only keeps the request, or a slow API server would get each worker's reads.
        """
        if abs((now := time.time()) - self._renewed_at) > self._lease_seconds / 3:
            self._renewed_at = now
            if self.leased:
                await self._append(replace(self.entry, leased_until=now + self._lease_seconds))
            await self._on_renewal()

    async def give_up(self) -> None:
        """Ends the lease now. The next reconcile recovers the plan, as after a crash."""
        if self.leased:
            await self._append(replace(self.entry, leased_until=0))

    async def done(self, entry: Entry) -> None:
        if entry != self.entry and (entry.digest or self._sequence):
            await self._append(entry)
        self.leased = False

    async def _append(self, entry: Entry) -> None:
        try:
            sequence = await kv.swap(self._bus, self._subject, self._sequence, entry)
        except TooLarge:
            # These are only hints, and anyone can add to them by marking objects of their own.
            lean = replace(entry, state=replace(entry.state, objects=frozenset(), asked=None, failures={}))
            sequence = await kv.swap(self._bus, self._subject, self._sequence, lean)
        if sequence is None:
            self.leased = False
            raise Busy
        self._sequence, self.entry = sequence, entry
