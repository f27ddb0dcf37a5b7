"""Counts each request once, however far apart its stages and repeats are, without holding them in memory.

Each request leaves its 64-bit hash and the number of its row. These are split by the hash into buckets, and
written to a file. At the end one bucket at a time is read back, and it has all mentions of its requests.
"""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

BUCKETS = 256
BUCKET_OF = BUCKETS - 1  # A mask.

_HELD = 32_768  # Requests in memory, at 16 bytes each.

Buckets = list["array[int]"]


class _Spill(NamedTuple):
    file: IO[bytes]
    offsets: "array[int]"  # Where each bucket starts, for each time that all were written.
    rows: Sequence[int] | None = None  # For another tally's file: this one's number for each of its rows.

    def pairs(self, bucket: int) -> Iterator[tuple[int, int]]:
        pairs = array("q")
        for index in range(bucket, len(self.offsets) - 1, 2 * BUCKETS):
            if size := self.offsets[index + 1] - self.offsets[index]:
                self.file.seek(self.offsets[index])
                pairs.frombytes(self.file.read(size))
        rows = pairs[1::2]
        return zip(pairs[::2], rows if self.rows is None else map(self.rows.__getitem__, rows), strict=True)


class DistinctRequests:
    def __init__(self, spill: IO[bytes]) -> None:
        """To add a request, append its hash and its row to `buckets[hash & BUCKET_OF]`. Then call `added`."""
        self.unanswered: Buckets = [array("q") for _ in range(BUCKETS)]
        self.answered: Buckets = [array("q") for _ in range(BUCKETS)]
        self._spills, self._held = [_Spill(spill, array("q", [0]))], 0

    def added(self, count: int) -> None:
        self._held += count
        if self._held >= _HELD:
            self.write_all()

    def write_all(self) -> "array[int]":
        """Returns what `include` needs besides the file."""
        (file, offsets, _), self._held = self._spills[0], 0
        for bucket in (*self.unanswered, *self.answered):
            offsets.append(offsets[-1] + file.write(bucket))
            del bucket[:]
        file.flush()
        return offsets

    def include(self, file: IO[bytes], offsets: "array[int]", rows: Sequence[int]) -> None:
        self._spills.append(_Spill(file, offsets, rows))

    def by_row(self) -> Counter[int]:
        """A request that was answered counts in the row of its answer."""
        self.write_all()
        counts = Counter[int]()
        for number in range(BUCKETS):
            rows: dict[int, int] = {}
            for bucket in (number, BUCKETS + number):
                for spill in self._spills:
                    rows.update(spill.pairs(bucket))
            counts.update(rows.values())
        return counts
