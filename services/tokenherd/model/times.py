"""Durations as Go writes them, and instants as Kubernetes does."""

import math
import re
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache
from typing import Literal

_NUMBER = r"[0-9]+(?:[.][0-9]*)?|[.][0-9]+"
_UNIT_SECONDS = {
    "ns": Fraction(1, 10**9),
    "us": Fraction(1, 10**6),
    "\N{MICRO SIGN}s": Fraction(1, 10**6),
    "ms": Fraction(1, 10**3),
    "s": Fraction(1),
    "m": Fraction(60),
    "h": Fraction(3600),
}
_TERM = f"({_NUMBER})({'|'.join(_UNIT_SECONDS)})"
DURATION_PATTERN = f"^(0|({_TERM})+)$"


def parse_duration(text: str) -> float:
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f"{text!r} is not a duration such as 90s, 10m or 1h30m")
    return float(sum(Fraction(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_TERM, text)))


def rfc3339(instant: float, timespec: Literal["seconds", "milliseconds", "microseconds"] = "seconds") -> str:
    whole = math.floor(instant)
    if timespec == "seconds":
        return _to_the_second(whole) + "Z"
    fraction = str(int((instant - whole) * 1_000_000)).zfill(6)
    return f"{_to_the_second(whole)}.{fraction[:3] if timespec == 'milliseconds' else fraction}Z"


@lru_cache(maxsize=8)  # Formatting a date is slow, and most are of now.
def _to_the_second(instant: int) -> str:
    return datetime.fromtimestamp(instant, UTC).isoformat().removesuffix("+00:00")
