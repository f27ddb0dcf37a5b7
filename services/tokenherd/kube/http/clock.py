"""An API server's clock, which decides when its tokens expire."""

import time
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache


class ClockSteps:
    """Notices when our own clock jumps: it was set, or the machine slept."""

    def __init__(self) -> None:
        self._booted_at = time.time() - time.monotonic()

    def stepped(self) -> bool:
        """Since the last call."""
        before, self._booted_at = self._booted_at, time.time() - time.monotonic()
        return abs(self._booted_at - before) > 1


class ServerClock:
    def __init__(self) -> None:
        self._offset: float | None = None
        self._ours = ClockSteps()

    @property
    def offset(self) -> float | None:
        """How far it is ahead of ours. None until it has answered, and again after a step of ours."""
        if self._ours.stepped():
            self._offset = None
        return self._offset

    def observe(self, date: str, waited: float) -> None:
        """A Date header is cut to the second, and was written at some time in the seconds that we waited.

        The offset moves only as far as that demands, so neither rounding nor a slow answer shifts it.
        """
        offset = self.offset or 0
        if (instant := _parse(date)) is not None:
            least = instant - time.time()
            offset = min(max(offset, least), least + 1 + waited)
        self._offset = offset


@lru_cache(maxsize=4)  # All answers within a second have the same date.
def _parse(date: str) -> int | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(date)) else None
    except (ValueError, OverflowError):
        return None
