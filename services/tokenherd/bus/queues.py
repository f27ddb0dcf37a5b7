"""The durable consumers that the reconcilers share."""

from msgspec import Struct

from tokenherd.bus.streams import CHANGES, WORK
from tokenherd.bus.view import OBJECTS
from tokenherd.bus.work import Lane


class Queue(Struct, frozen=True):
    stream: str
    name: str
    subjects: str


ROUTER = Queue(CHANGES, "router", OBJECTS + ">")
LANES = {lane: Queue(WORK, lane.value, lane.prefix + ">") for lane in Lane}
