"""Counts each request once, however far apart its stages and repeats are, without holding them in memory.

Each request leaves its 64-bit hash and the number of its row. These are split by the hash into parts, and
written to a file. At the end one part at a time is read back, and all mentions of a request are in one part.
"""

from array import array
from collections import Counter
from typing import IO

PARTS = 256
PART_OF = PARTS - 1  # A mask.

_HELD = 32_768  # Requests in memory, at 16 bytes each.

Parts = list["array[int]"]


class DistinctRequests:
    def __init__(self, spill: IO[bytes]) -> None:
        """To add a request, append its hash and its row to `parts[hash & PART_OF]`. Then call `added`."""
        self.unanswered: Parts = [array("q") for _ in range(PARTS)]
        self.answered: Parts = [array("q") for _ in range(PARTS)]
        self._spill, self._held = spill, 0
        self._offsets = array("q", [0])

    def added(self, count: int) -> None:
        self._held += count
        if self._held >= _HELD:
            self._held = 0
            for part in (*self.unanswered, *self.answered):
                self._offsets.append(self._offsets[-1] + self._spill.write(part))
                del part[:]

    def by_row(self) -> Counter[int]:
        """A request that was answered counts in the row of its answer."""
        counts = Counter[int]()
        for number in range(PARTS):
            pairs = self._read(number) + self.unanswered[number]
            pairs += self._read(PARTS + number) + self.answered[number]
            counts.update(dict(zip(pairs[::2], pairs[1::2], strict=True)).values())
        return counts

    def _read(self, number: int) -> "array[int]":
        pairs = array("q")
        for index in range(number, len(self._offsets) - 1, 2 * PARTS):
            if size := self._offsets[index + 1] - self._offsets[index]:
                self._spill.seek(self._offsets[index])
                pairs.frombytes(self._spill.read(size))
        return pairs
