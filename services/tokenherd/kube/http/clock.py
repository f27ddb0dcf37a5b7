"""An API server's clock, which decides when its tokens expire."""

import time
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache


class ServerClock:
    def __init__(self) -> None:
        self.offset: float | None = None  # How far it is ahead of ours. None until it has answered.

    def observe(self, date: str, sent_at: float) -> None:
        """A Date header is cut to the second, and was written at some time since the request was sent.

        The offset moves only as far as that demands, so neither rounding nor a slow answer shifts it.
        """
        offset = self.offset or 0
        if (instant := _parse(date)) is not None:
            offset = min(max(offset, instant - time.time()), instant + 1 - sent_at)
        self.offset = offset


@lru_cache(maxsize=4)  # All answers within a second have the same date.
def _parse(date: str) -> int | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(date)) else None
    except (ValueError, OverflowError):
        return None
