"""Following the journal: it says what each owner depends on, and which state was reconciled last."""

from collections.abc import Container

import anyio
from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import journal, kv
from tokenherd.bus.connection import Bus
from tokenherd.bus.consumers import scan
from tokenherd.bus.streams import JOURNAL
from tokenherd.model.bus import digest
from tokenherd.model.events.types import Cause
from tokenherd.model.kinds import CLUSTER_STATE, GUARD_STATE
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.watcher.enqueue import Enqueuer
from tokenherd.watcher.index import Index, Indexed, Reconciled

# The first release kept these. The entries now say the same, so they are deleted at the start.
_OBSOLETE = ("tokenherd.journal.needs.", "tokenherd.journal.endpoints")


class _State(Struct, frozen=True):
    needs: frozenset[Ref] = frozenset()  # The first release had its dependencies here, and no digest.


class _Entry(Struct, frozen=True):
    """The stored fields of `model.journal.Entry` that are for the watcher."""

    v: int
    phase: str
    memory: _State
    digest: str | None = None
    depends_on: frozenset[Ref] = frozenset()
    unavailable: tuple[str, ...] = ()
    requeue_at: float | None = None


class JournalTail:
    def __init__(self, bus: Bus, index: Index, enqueuer: Enqueuer, owner_kinds: Container[str]) -> None:
        self._bus, self._index, self._enqueuer, self._owner_kinds = bus, index, enqueuer, owner_kinds
        self.caught_up = anyio.Event()
        self.sequence = 0  # Of the last message read.

    async def run(self) -> None:
        await scan(self._bus, JOURNAL, journal.EVERYTHING, self._visit, then_follow=self.caught_up.set)

    async def _visit(self, message: Msg) -> None:
        is_obsolete = message.subject.startswith(_OBSOLETE) and not self.caught_up.is_set()
        if message.subject.startswith(journal.OWNERS):
            is_obsolete = self._take_entry(message)
        elif message.subject.startswith(journal.STATES):
            self._take_state(message)
        if is_obsolete:
            await kv.forget(self._bus, JOURNAL, message.metadata.sequence.stream)
        self.sequence = message.metadata.sequence.stream

    def _take_entry(self, message: Msg) -> bool:
        """True for the last entry of an owner that has nothing left."""
        entry, owner = kv.decode(message.data, _Entry), journal.owner_of(message.subject)
        if not (entry and entry.phase == "done" and owner and owner.kind in self._owner_kinds):
            return False
        if entry.digest:
            self._index.set_reconciled(owner, Reconciled(entry.digest, entry.requeue_at, entry.unavailable))
        else:
            self._index.reconciled.pop(owner, None)
        if self._index.set_dependencies(owner, entry.depends_on or entry.memory.needs) and entry.digest:
            # A new dependency may have changed after the worker read it, and before we knew of it.
            self._enqueuer.resync([owner])
        return entry.digest == ""

    def _take_state(self, message: Msg) -> None:
        state = kv.decode(message.data, journal.State)
        if state and state.ref.cluster == LOCAL and state.ref.kind in (CLUSTER_STATE, GUARD_STATE):
            affected = self._index.put(state.ref, Indexed(digest.term(state.ref, state.version)))
            if self.caught_up.is_set() and affected:
                self._enqueuer.changed(affected, Cause.of("updated", state.ref, ""))
            elif self.caught_up.is_set():
                # The same version again: there are new credentials, or a reconciler has only now noticed.
                self._enqueuer.resync(self._index.affected_by(state.ref), force=True)
