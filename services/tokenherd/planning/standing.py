"""How an owner is doing, for people."""

import math
from enum import StrEnum

from msgspec import Struct


class State(StrEnum):
    """Worst first."""

    EXPIRED = "Expired"
    FAILING = "Failing"
    OVERDUE = "Overdue"
    DEGRADED = "Degraded"
    PENDING = "Pending"
    DISABLED = "Disabled"
    READY = "Ready"
    DELETED = "Deleted"


class Standing(Struct, frozen=True):
    state: State
    reason: str = ""
    message: str = ""
    token_id: str | None = None
    expires_at: float | None = None

    @property
    def rank(self) -> tuple[int, bool, float]:
        """Within a state: those with no token, then those that expire soonest."""
        return list(State).index(self.state), self.token_id is not None, self.expires_at or math.inf


UNSEEN = Standing(State.PENDING, "", "tokenherd has not acted on it yet. Is it running?")
