"""Durations, instants and sizes, as Go and Kubernetes write them and as people type them."""

import math
import re
from datetime import UTC, datetime, timedelta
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
_FRACTION_LENGTH = {"seconds": 0, "milliseconds": 4, "microseconds": 7}
_DAYS = re.compile(r"([0-9]+(?:[.][0-9]+)?)d(.*)")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_SIZE = re.compile(r"([0-9]+(?:[.][0-9]+)?) ?(?:([KMGT])(I?))?B?")


@lru_cache(maxsize=16)  # Each plan asks again, and fractions are slow.
def parse_duration(text: str) -> float:
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f"{text!r} is not a duration such as 90s, 10m or 1h30m")
    return float(sum(Fraction(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_TERM, text)))


def rfc3339(
    instant: float | datetime, timespec: Literal["seconds", "milliseconds", "microseconds"] = "seconds"
) -> str:
    if isinstance(instant, datetime):
        instant = instant.timestamp()
    whole = math.floor(instant)  # The fraction is cut off. `fromtimestamp` would round it.
    fraction = f".{int((instant - whole) * 1_000_000):06}"
    return f"{_to_the_second(whole)}{fraction[: _FRACTION_LENGTH[timespec]]}Z"


@lru_cache(maxsize=16)
def _to_the_second(instant: int) -> str:
    return datetime.fromtimestamp(instant, UTC).isoformat().removesuffix("+00:00")


def parse_span(text: str) -> float:
    """In seconds. A duration as Go writes it, or with days in front: 90d, 1d12h."""
    days, rest = found.groups() if (found := _DAYS.fullmatch(text)) else ("0", text)
    try:
        return float(days) * 86400 + parse_duration(rest or ("0" if found else ""))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a duration such as 10m, 36h or 90d") from None


def parse_instant(text: str, now: datetime) -> datetime:
    """A time with its zone, a day as it begins in UTC, or how long ago."""
    try:
        if not _DATE.match(text):
            return now - timedelta(seconds=parse_span(text))
        instant = datetime.fromisoformat(f"{text}T00:00Z" if _DATE.fullmatch(text) else text.upper())
        if instant.tzinfo:
            return instant.astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is neither a time such as 2027-01-02T15:04:05Z, nor an age such as 10m or 7d"
        ) from None
    raise ValueError(f"{text!r} has no time zone: add Z for UTC, or an offset such as +01:00")


def parse_size(text: str) -> int:
    """In bytes. As in Kubernetes, 1Mi is 2^20 and 1M is a million."""
    found = _SIZE.fullmatch(text.upper())
    if not found:
        raise ValueError(f"{text!r} is not a size such as 500Mi or 10Gi")
    number, prefix, binary = found.groups()
    power = "KMGT".index(prefix) + 1 if prefix else 0
    return int(Fraction(number) * (1024 if binary else 1000) ** power)
