"""Names that are derived from other names."""

import hashlib
import uuid

MAX_NAME = 253


def fingerprint(*parts: str, length: int = 16) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:length]


def uuid_of(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, name))


def fit(stem: str, suffix: str = "", limit: int = MAX_NAME) -> str:
    """`stem + suffix`. Past the limit, a hash replaces the end of the stem, so names stay distinct."""
    if len(stem) + len(suffix) <= limit:
        return stem + suffix
    tail = f"-{fingerprint(stem, length=10)}{suffix}"
    # A dot before the dash would make an invalid DNS name.
    return stem[: limit - len(tail)].rstrip(".-") + tail
