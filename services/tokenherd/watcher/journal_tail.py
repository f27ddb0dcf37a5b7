"""Following the journal: it says what each owner depends on, and which state was reconciled last."""

from collections.abc import Container

import anyio
from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import journal, kv
from tokenherd.bus.connection import Bus
from tokenherd.bus.consumers import scan
from tokenherd.bus.streams import JOURNAL
from tokenherd.model import digest
from tokenherd.model.events.types import Cause
from tokenherd.model.kinds import CLUSTER_STATE, GUARD_STATE, could_own
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.watcher.enqueue import Enqueuer
from tokenherd.watcher.index import Index, Indexed, Reconciled

# Format 1 kept these. The entries now say the same, so they are deleted at the start.
_OBSOLETE = ("tokenherd.journal.needs.", "tokenherd.journal.endpoints")


class _Entry(Struct, frozen=True):
    """The fields of `model.journal.Entry` that are for the watcher."""

    v: int
    owner: Ref | None = None
    digest: str = ""
    depends_on: frozenset[Ref] = frozenset()
    requeue_at: float | None = None


class JournalTail:
    def __init__(self, bus: Bus, index: Index, enqueuer: Enqueuer, owner_kinds: Container[str]) -> None:
        self._bus, self._index, self._enqueuer, self._owner_kinds = bus, index, enqueuer, owner_kinds
        self.caught_up = anyio.Event()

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

    def _take_entry(self, message: Msg) -> bool:
        """True for the last entry of an owner that has nothing left."""
        entry = kv.decode(message.data, _Entry)
        if not (entry and (owner := entry.owner) and could_own(owner) and owner.kind in self._owner_kinds):
            return False
        if entry.digest:
            self._index.reconciled[owner] = Reconciled(entry.digest, entry.requeue_at)
        else:
            self._index.reconciled.pop(owner, None)
        if self._index.set_dependencies(owner, entry.depends_on) and entry.digest:
            # A new dependency may have changed after the worker read it, and before we knew of it.
            self._enqueuer.resync([owner])
        return not entry.digest

    def _take_state(self, message: Msg) -> None:
        state = kv.decode(message.data, journal.State)
        if state and state.ref.cluster == LOCAL and state.ref.kind in (CLUSTER_STATE, GUARD_STATE):
            self._index.put(state.ref, Indexed(digest.term(state.ref, state.version)))
            # Also if the version is the same: this reconciler may only now have noticed what another has.
            if self.caught_up.is_set():
                self._enqueuer.changed(self._index.affected_by(state.ref), Cause.of("updated", state.ref, ""))
