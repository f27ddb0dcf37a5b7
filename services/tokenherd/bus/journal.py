"""TOKENHERD_JOURNAL: an entry for each owner, and the states that only reconcilers can see."""

from msgspec import Struct

from tokenherd.bus import kv
from tokenherd.bus.connection import Bus
from tokenherd.model.events import subjects
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json

EVERYTHING = "tokenherd.journal.>"
OWNERS = "tokenherd.journal.owner."
STATES = "tokenherd.journal.state."


class State(Struct, frozen=True):
    """A cluster's address and health, or the guard's. The version is empty if there is nothing to tell."""

    v: int
    ref: Ref
    version: str


def entry_subject(owner: Ref) -> str:
    return OWNERS + subjects.of_ref(owner)


async def publish_state(bus: Bus, ref: Ref, version: str) -> None:
    await bus.publish(STATES + subjects.of_ref(ref), kv.encode(State(versioned_json.FORMAT, ref, version)))
