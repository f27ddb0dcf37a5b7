"""Status conditions, in a list that other controllers write too."""

from collections.abc import Iterable

from tokenherd.model.snapshot import Json, Snapshot
from tokenherd.model.times import rfc3339

_MAX_MESSAGE = 4096


def conditions_of(owner: Snapshot) -> list[Json]:
    return list((owner.fields.get("status") or {}).get("conditions") or [])


def with_condition(conditions: list[Json], condition: Json, now: float) -> list[Json]:
    """Sets one condition in place. Its transition time moves only when its status flips."""
    old = next((other for other in conditions if other.get("type") == condition["type"]), None)
    since = old.get("lastTransitionTime") if old and old.get("status") == condition["status"] else None
    new = condition | {"lastTransitionTime": since or rfc3339(now)}
    return [new if other is old else other for other in conditions] if old else [*conditions, new]


def as_message(sentences: Iterable[str]) -> str:
    text = " ".join(dict.fromkeys(sentences))
    return text if len(text) <= _MAX_MESSAGE else text[: _MAX_MESSAGE - 3] + "..."
