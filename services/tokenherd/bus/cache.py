"""TOKENHERD_CHANGES: the workers' cache. It has the newest change of each object that an owner may need."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from tokenherd.bus import kv
from tokenherd.bus.connection import Bus
from tokenherd.bus.streams import CHANGES
from tokenherd.model.bus import digest
from tokenherd.model.events import subjects
from tokenherd.model.kinds import can_exist
from tokenherd.model.objects import Change, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json

EVERYTHING = "tokenherd.changes.>"
OBJECTS = "tokenherd.changes.object."
OWNED = "tokenherd.changes.holdings."
MAX_ENTRY_BYTES = 16 * 1024  # A larger object is read from the API server instead.


class OwnedObjects(Struct, frozen=True):
    """The objects whose marks name one owner. This is how orphans are found."""

    v: int
    owner: Ref
    objects: tuple[Ref, ...]


def object_subject(ref: Ref) -> str:
    return OBJECTS + subjects.of_ref(ref)


def list_subject(ref: Ref) -> str:
    """Matches every object of its cluster and kind."""
    return f"{object_subject(ref).rsplit('.', 2)[0]}.>"


def owned_subject(owner: Ref) -> str:
    return OWNED + subjects.of_ref(owner)


def cluster_of(subject: str) -> str:
    return (*subject.split(".", 4), "")[3]


def outline(seen: Snapshot) -> Snapshot:
    """Only what the API server itself sets or bounds."""
    return Snapshot(seen.ref, seen.uid, seen.version, seen.created, seen.generation, seen.terminating)


def encode_object(seen: Snapshot, owners: tuple[Ref, ...] = ()) -> bytes:
    body = msgspec.json.encode(Change(versioned_json.FORMAT, seen.ref, seen))
    return body if len(body) <= MAX_ENTRY_BYTES else encode_note(seen, owners)


def encode_note(seen: Snapshot, owners: tuple[Ref, ...] = ()) -> bytes:
    """It tells a worker to read the object live."""
    note = Change(
        versioned_json.FORMAT,
        seen.ref,
        outline(seen),
        oversized=True,
        owners=owners,
        term=digest.term_of(seen),
    )
    return msgspec.json.encode(note)


def encode_tombstone(ref: Ref, deleted_uid: str, owners: tuple[Ref, ...] = ()) -> bytes:
    return msgspec.json.encode(Change(versioned_json.FORMAT, ref, deleted_uid=deleted_uid, owners=owners))


def encode_owned(owner: Ref, objects: Iterable[Ref], room: int) -> bytes:
    refs = tuple(sorted(objects))
    # What does not fit now is listed once the rest has been dealt with.
    while len(body := kv.encode(OwnedObjects(versioned_json.FORMAT, owner, refs))) > room:
        refs = refs[::2]
    return body


def change_in(subject: str, body: bytes) -> Change | None:
    """None unless it is a valid entry for that subject."""
    change = versioned_json.load(body, Change) if len(body) <= MAX_ENTRY_BYTES else None
    if not (change and can_exist(change.ref) and subject == object_subject(change.ref)):
        return None
    return change if change.snapshot is None or change.snapshot.ref == change.ref else None


async def read_objects(bus: Bus, refs: Sequence[Ref]) -> list[Change | None]:
    wanted = list(map(object_subject, refs))
    return list(map(change_in, wanted, await kv.read_all(bus, CHANGES, wanted)))


async def read_owned(bus: Bus, owner: Ref) -> tuple[Ref, ...]:
    owned = (await kv.read(bus, CHANGES, owned_subject(owner), OwnedObjects)).record
    return owned.objects if owned else ()
