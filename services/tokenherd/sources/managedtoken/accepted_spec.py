"""Which spec is in force: the object's own, or without the guard, the one that was last accepted.

That one is kept in the status, which authors cannot write.
"""

import hashlib

import msgspec

from tokenherd.model.objects import Json, Snapshot
from tokenherd.planning.desired import DesiredState, SourceReader
from tokenherd.planning.status import status_of

_LARGEST_COPY = 256 * 1024


def spec_in_force(owner: Snapshot, reader: SourceReader) -> Json | None:
    asked, accepted = _plain(owner.fields.get("spec") or {}), last_accepted(owner)
    enabled = {name: value for name, value in asked.items() if name != "disabled"}
    if status_of(owner).get("acceptedSpec") in (as_accepted(asked), as_accepted(enabled)):
        return asked
    if accepted is not None and asked.get("disabled"):
        accepted |= {"disabled": True}  # This only takes away, so the guard would not check it either.
    return asked if asked == accepted or reader.is_guarded(owner) else accepted


def as_accepted(spec: Json) -> str:
    """A second copy of a huge spec would not fit in etcd. Its digest still tells that it is unchanged."""
    text = msgspec.json.encode(spec, order="sorted")
    return text.decode() if len(text) <= _LARGEST_COPY else f"sha256:{hashlib.sha256(text).hexdigest()}"


def while_never_accepted(owner: Snapshot, reader: SourceReader) -> DesiredState | None:
    """Nothing is made or removed, but the tokens of an earlier owner of this name die with that owner."""
    has_its_own_token = "tokenID" in status_of(owner)
    return None if has_its_own_token else DesiredState(kept_as_is=frozenset(reader.held))


def last_accepted(owner: Snapshot) -> Json | None:
    try:
        return msgspec.json.decode(status_of(owner).get("acceptedSpec", ""), type=Json)
    except msgspec.DecodeError:
        return None


def _plain(spec: Json) -> Json:
    return {name: value for name, value in spec.items() if (name, value) != ("disabled", False)}
