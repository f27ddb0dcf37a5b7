"""TOKENHERD_WORK: which owners to look at. The newest message for an owner replaces the older."""

from enum import StrEnum

from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import records
from tokenherd.bus.connection import Bus
from tokenherd.model import stored, subjects
from tokenherd.model.kinds import can_exist
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.telemetry.traces import current_traceparent


class Lane(StrEnum):
    URGENT = "urgent"  # A token may have died.
    BULK = "bulk"

    @property
    def prefix(self) -> str:
        return f"tokenherd.work.{self}."


class _Wake(Struct, frozen=True, omit_defaults=True):
    v: int
    owner: Ref
    noticed: float | None = None  # When the change behind it reached the bus. Only for the metrics.


async def wake(bus: Bus, owner: Ref, lane: Lane, noticed: float | None = None) -> None:
    body = records.encode(_Wake(stored.FORMAT, owner, noticed))
    await bus.publish(lane.prefix + subjects.of_ref(owner), body, {"traceparent": current_traceparent()})


def could_own(ref: Ref) -> bool:
    return ref.cluster == LOCAL and can_exist(ref) and len(ref.name) <= 253


def noticed_at(message: Msg) -> float | None:
    woken = records.decode(message.data, _Wake)
    return woken.noticed if woken else None


def owner_in(message: Msg) -> Ref | None:
    woken = records.decode(message.data, _Wake)
    return woken.owner if woken and could_own(woken.owner) else None
