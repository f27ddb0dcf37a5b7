"""When a token was last used, as far as an audit log was there to see it."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from tokenherd.model.text.times import rfc3339

# A cluster's log is never silent for this long. So a longer silence is a time that was not observed.
MAX_SILENCE = timedelta(minutes=10)


class LastUse(Struct, frozen=True, omit_defaults=True, rename="camel"):
    state: Literal["used", "notUsed", "notObserved"]
    last_used: datetime | None = None
    address: str = ""
    # With notUsed, unless all of the token's life was observed: the latest period that was.
    observed_from: datetime | None = None
    observed_to: datetime | None = None

    def __str__(self) -> str:
        if self.last_used:
            return f"last used at {rfc3339(self.last_used)}" + (self.address and f" from {self.address}")
        if self.observed_from and self.observed_to:
            return f"not used from {rfc3339(self.observed_from)} to {rfc3339(self.observed_to)}"
        return "not used" if self.state == "notUsed" else "not observed"

    def brief(self, now: float) -> str:
        """For a table's column. Observation that has stopped must not pass for a token at rest."""
        if self.last_used:
            return rfc3339(self.last_used)
        if not (self.observed_from and self.observed_to):
            return str(self)
        if now - self.observed_to.timestamp() > MAX_SILENCE.total_seconds():
            return f"not observed since {rfc3339(self.observed_to)}"
        return f"not used since {rfc3339(self.observed_from)}"


NOT_OBSERVED = LastUse("notObserved")
