"""TOKENHERD_JOURNAL: an entry for each owner, and the states that only reconcilers can see."""

from urllib.parse import unquote

from msgspec import Struct

from tokenherd.bus import kv
from tokenherd.bus.connection import Bus
from tokenherd.model.events import subjects
from tokenherd.model.kinds import KINDS, could_own
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text import versioned_json

EVERYTHING = "tokenherd.journal.>"
OWNERS = "tokenherd.journal.owner."
STATES = "tokenherd.journal.state."
_KINDS = {kind.lower(): kind for kind in KINDS}


class State(Struct, frozen=True):
    """A cluster's address and health, or the guard's. The version is empty if there is nothing to tell."""

    v: int
    ref: Ref
    version: str


def entry_subject(owner: Ref) -> str:
    return OWNERS + subjects.of_ref(owner)


def owner_of(subject: str) -> Ref | None:
    _, kind, namespace, name = (*subject.removeprefix(OWNERS).split("."), "", "", "")[:4]
    owner = Ref(LOCAL, _KINDS.get(kind, ""), namespace.strip("_"), unquote(name))
    return owner if could_own(owner) and entry_subject(owner) == subject else None


async def publish_state(bus: Bus, ref: Ref, version: str) -> None:
    await bus.publish(STATES + subjects.of_ref(ref), kv.encode(State(versioned_json.FORMAT, ref, version)))
