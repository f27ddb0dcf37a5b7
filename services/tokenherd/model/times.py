"""Durations as Go writes them, and instants as Kubernetes does."""

import re
from datetime import UTC, datetime
from fractions import Fraction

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


def rfc3339(instant: float, timespec: str = "seconds") -> str:
    return datetime.fromtimestamp(instant, UTC).isoformat(timespec=timespec).replace("+00:00", "Z")
