"""TOKENHERD_WORK: which owners to look at. The newest message for an owner replaces the older."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import records
from tokenherd.bus.connection import AT_ONCE, Bus, Sent, all_stored
from tokenherd.concurrency import in_batches
from tokenherd.model import stored, subjects
from tokenherd.model.kinds import can_exist
from tokenherd.model.refs import LOCAL, Ref


class Lane(StrEnum):
    URGENT = "urgent"  # A token may have died.
    BULK = "bulk"

    @staticmethod
    def of(*, urgent: bool) -> "Lane":
        return Lane.URGENT if urgent else Lane.BULK

    @property
    def prefix(self) -> str:
        return f"tokenherd.work.{self}."


class _Body(Struct, frozen=True, omit_defaults=True):
    v: int
    owner: Ref
    noticed: float | None = None  # When the watcher saw the change behind it. Only for the metrics.


class Wake(Struct, frozen=True):
    owner: Ref
    lane: Lane
    traceparent: str
    noticed: float | None = None


async def wake_all(bus: Bus, wakes: Iterable[Wake]) -> None:
    for some in in_batches(wakes, AT_ONCE):
        await all_stored([await _send(bus, wake) for wake in some])


async def _send(bus: Bus, wake: Wake) -> Sent:
    body = records.encode(_Body(stored.FORMAT, wake.owner, wake.noticed))
    return await bus.send(
        wake.lane.prefix + subjects.of_ref(wake.owner), body, {"traceparent": wake.traceparent}
    )


def could_own(ref: Ref) -> bool:
    return ref.cluster == LOCAL and can_exist(ref) and len(ref.name) <= 253


def noticed_at(message: Msg) -> float | None:
    woken = records.decode(message.data, _Body)
    return woken.noticed if woken else None


def owner_in(message: Msg) -> Ref | None:
    woken = records.decode(message.data, _Body)
    return woken.owner if woken and could_own(woken.owner) else None
