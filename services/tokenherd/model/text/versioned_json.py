"""Versioned JSON records, as kept in annotations and on the bus."""

from typing import TypeVar

import msgspec

FORMAT = 1

T = TypeVar("T", bound=msgspec.Struct)


def dump(record: msgspec.Struct) -> str:
    return msgspec.json.encode(record, order="deterministic").decode()


def load(text: str | bytes | None, kind: type[T]) -> T | None:
    """None for a record that is absent, damaged or of a later format. Others can write these too."""
    if not text:
        return None
    try:
        record = msgspec.json.decode(text, type=kind)
    except (ValueError, RecursionError):
        return None
    return record if getattr(record, "v", None) == FORMAT else None


class _Versioned(msgspec.Struct):
    v: int


def is_later(text: str | None) -> bool:
    try:
        return msgspec.json.decode(text or "", type=_Versioned).v > FORMAT
    except (ValueError, RecursionError):
        return False
