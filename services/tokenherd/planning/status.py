"""Status conditions, and the summary of an owner that `tokenherd status` shows."""

import math
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from tokenherd.model.last_use import LastUse
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.text.phrases import shortened
from tokenherd.model.text.times import rfc3339


def status_of(owner: Snapshot) -> Json:
    return owner.fields.get("status") or {}


def conditions_of(owner: Snapshot) -> list[Json]:
    return list(status_of(owner).get("conditions") or [])


def with_condition(conditions: list[Json], condition: Json, now: float) -> list[Json]:
    """Sets one condition in place. Its transition time moves only when its status flips."""
    old = next((other for other in conditions if other.get("type") == condition["type"]), None)
    since = old.get("lastTransitionTime") if old and old.get("status") == condition["status"] else None
    new = condition | {"lastTransitionTime": since or rfc3339(now)}
    return [new if other is old else other for other in conditions] if old else [*conditions, new]


def as_message(sentences: Iterable[str]) -> str:
    return shortened(" ".join(dict.fromkeys(sentences)))


class State(StrEnum):
    """Worst first."""

    EXPIRED = "Expired"
    FAILING = "Failing"
    OVERDUE = "Overdue"
    DEGRADED = "Degraded"
    PENDING = "Pending"
    DISABLED = "Disabled"
    ENDED = "Ended"
    READY = "Ready"
    DELETED = "Deleted"


class StatusSummary(Struct, frozen=True):
    state: State
    reason: str = ""
    message: str = ""
    token_id: str | None = None
    expires_at: float | None = None
    account: str | None = None
    secret: str | None = None
    anchor: str | None = None  # The name of the Secret that the token dies with.
    use: LastUse | None = None  # Only `status -o wide` looks it up.

    @property
    def rank(self) -> tuple[int, bool, float]:
        """Within a state: those with no token, then those that expire soonest."""
        return list(State).index(self.state), self.token_id is not None, self.expires_at or math.inf


UNSEEN = StatusSummary(State.PENDING, "", "tokenherd has not acted on it yet. Is it running?")
