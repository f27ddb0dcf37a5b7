"""Tokens, certificates and CAs, given inline or in files that change under a running process."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from tokenherd.model.errors import TokenherdError

T = TypeVar("T")

REREAD_SECONDS = 1.0


class ReloadingFile(Generic[T]):
    """A value parsed from some inputs. It follows those that are files, and keeps the last good value."""

    def __init__(self, what: str, parse: Callable[..., T], *inputs: Path | bytes) -> None:
        """`parse` gets the bytes of each input. It raises a ValueError that does not quote them."""
        files = dict.fromkeys(str(each) for each in inputs if isinstance(each, Path))
        self._what = f"{what} in {' and '.join(files)}" if files else what
        self._parse = parse
        self._inputs = inputs
        self._interval = REREAD_SECONDS if files else math.inf
        self._contents: list[bytes] | None = None
        self._problem = ""
        self._load()

    def current(self) -> T:
        if time.monotonic() >= self._next_read:
            self.reread()
        return self._value

    def reread(self) -> None:
        try:
            self._load()
        except TokenherdError as error:
            # A rotation is not atomic: a file can be missing or empty, or a key newer than its certificate.
            if str(error) != self._problem:
                import structlog  # Slow to import, and a command rarely comes here.

                structlog.get_logger().warning("keeping the last good value of a file", problem=str(error))
            self._problem = str(error)
        else:
            self._problem = ""

    def _load(self) -> None:
        self._next_read = time.monotonic() + self._interval
        try:
            contents = [each.read_bytes() if isinstance(each, Path) else each for each in self._inputs]
            if contents != self._contents:
                self._value = self._parse(*contents)
                self._contents = contents
        except OSError as error:
            raise TokenherdError(f"{self._what} cannot be read: {error.strerror}") from None
        except ValueError as error:
            raise TokenherdError(f"{self._what} {error}") from None
