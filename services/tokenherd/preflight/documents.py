"""What the YAML and JSON readers share: their result, their limits and their error."""

from typing import Any, NamedTuple

from tokenherd.model.errors import TokenherdError

MAX_BYTES = 128 * 2**20
MAX_DEPTH = 256
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class InvalidManifests(TokenherdError):
    """The fault is in the input, so trying again will not help."""


class Origin(NamedTuple):
    file: str
    document: int
    line: int
    item: int = 0  # Its place in a List, from 1.

    def fault(self, problem: str) -> InvalidManifests:
        item = f", item {self.item}" if self.item else ""
        return InvalidManifests(f"{self.file}: document {self.document}{item}, line {self.line}: {problem}")


class Document(NamedTuple):
    origin: Origin
    content: Any
    lines: dict[int, int]  # Where the outer mappings start, by their id().


def too_large(file: str) -> InvalidManifests:
    return InvalidManifests(f"{file}: the input is larger than the limit of {MAX_BYTES >> 20} MiB")
