"""TOKENHERD_WORK: reconcile requests. A change, a timer and a resync each have one subject for an owner.

The newest message on a subject replaces the older. So requests coalesce, and none displaces another kind.
"""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import records
from tokenherd.bus.connection import AT_ONCE, Bus, Sent, all_stored
from tokenherd.concurrency import in_batches
from tokenherd.model import stored, subjects
from tokenherd.model.events import Cause
from tokenherd.model.kinds import could_own
from tokenherd.model.refs import Ref

TIMER, RESYNC = Cause("timer"), Cause("resync")


class Queue(StrEnum):
    """Each has a consumer and workers of its own, so that a backlog in one delays no other."""

    PRIORITY = "urgent"  # A token may have died, or must.
    NORMAL = "bulk"
    TIMER = "timer"

    @property
    def prefix(self) -> str:
        return f"tokenherd.work.{self}."


class Request(Struct, frozen=True, omit_defaults=True):
    v: int
    owner: Ref
    cause: Cause = RESYNC
    digest: str = ""  # Of the state that the watcher saw. With none, the owner is reconciled in any case.
    noticed: float | None = None  # When the watcher saw the change. Only for the metrics.


async def enqueue(bus: Bus, requests: Iterable[tuple[Queue, Request, str]]) -> None:
    """Each with its traceparent."""
    for batch in in_batches(requests, AT_ONCE):
        await all_stored([await _send(bus, *each) for each in batch])


async def set_timers(bus: Bus, owners: Iterable[Ref]) -> None:
    """The time itself is in the owner's journal entry, so a late or a repeated message does no harm."""
    await enqueue(bus, ((Queue.TIMER, Request(stored.FORMAT, owner, TIMER), "") for owner in owners))


def request_in(message: Msg) -> Request | None:
    request = records.decode(message.data, Request)
    return request if request and could_own(request.owner) else None


async def _send(bus: Bus, queue: Queue, request: Request, traceparent: str) -> Sent:
    subject = queue.prefix + subjects.of_ref(request.owner) + (".resync" if request.cause == RESYNC else "")
    return await bus.send(
        subject, records.encode(request), {"traceparent": traceparent} if traceparent else None
    )
