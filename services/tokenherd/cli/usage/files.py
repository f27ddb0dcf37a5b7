"""Reads the audit logs that were named, and says what was wrong with them."""

import codecs
import glob
import gzip
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

from tokenherd.model.errors import TokenherdError
from tokenherd.model.text.phrases import counted, some_of
from tokenherd.usage.reading.clouds import AKS, EKS, GKE
from tokenherd.usage.reading.event import AuditEvent
from tokenherd.usage.reading.log import PIECE, RECURSION_LIMIT, read_log
from tokenherd.usage.reading.records import Records

_STDIN = "-"
_GZIP = b"\x1f\x8b"
_FORMS = "the API server's JSON lines, an EventList, or an export of EKS, AKS or GKE"
_NO_READS = {
    AKS: "This AKS log has no get or list: AKSAuditAdmin and kube-audit-admin leave them out.",
    GKE: "This GKE log has no get or list: reads are logged only with Data Access logs turned on.",
}


class Part(NamedTuple):
    """A file, or some of its lines."""

    file: str
    start: int = 0
    end: int = sys.maxsize


class Logs:
    """Iterate once, for the events. Or `read` each part, and then `finish`."""

    def __init__(self, paths: list[str]) -> None:
        self.files = list(dict.fromkeys(file for path in paths for file in _files_at(path)))
        are_files = all(file != _STDIN and Path(file).is_file() for file in self.files)
        self.sizes = {file: Path(file).stat().st_size for file in self.files} if are_files else {}
        self.read_so_far: dict[Part, Records] = {}
        self.clouds: set[str] = set()
        self.has_reads = False
        self.skipped = 0
        self.warnings: list[str] = []
        self._paths = paths

    def __iter__(self) -> Iterator[list[AuditEvent]]:
        with self.progress() as advance:
            for file in self.files:
                yield from self.read(Part(file), advance)
        self.finish()

    def read(self, part: Part, advance: Callable[[int], None]) -> Iterator[list[AuditEvent]]:
        sys.setrecursionlimit(RECURSION_LIMIT)
        records = self.read_so_far[part] = Records()
        try:
            with ExitStack() as stack:
                file = (
                    sys.stdin.buffer
                    if part.file == _STDIN
                    else stack.enter_context(Path(part.file).open("rb"))
                )
                pieces = _pieces(cast(BufferedReader, file), part, records, advance)
                for events in read_log(_as_utf8(pieces), records):
                    self.clouds |= records.clouds
                    self.has_reads = self.has_reads or any(each.verb in ("get", "list") for each in events)
                    yield events
        except OSError as error:
            raise TokenherdError(f"{_name(part.file)} cannot be read: {error.strerror}") from None
        if part == Part(part.file) and records.skipped and not records.taken and part.file in self._paths:
            detail = f" ({records.first_mismatch})" if records.first_mismatch else ""
            raise TokenherdError(f"{_name(part.file)} is not an audit log: expected {_FORMS}{detail}")

    def finish(self) -> None:
        by_file = {file: Records() for file in self.files}
        for part in sorted(self.read_so_far):
            by_file[part.file].extend(self.read_so_far[part])
        if not any(each.taken for each in by_file.values()):
            raise TokenherdError(
                f"there is no audit log with an event in {some_of(list(map(_name, self._paths)), 3)}"
            )
        for file, records in by_file.items():
            if records.skipped and records.taken:
                self.skipped += records.skipped
                self.warnings.append(
                    f"{_name(file)}: skipped {counted(records.skipped, 'record')}, as cut, damaged or no "
                    f"audit event. The first comes after {counted(records.first_skipped_after, 'event')}."
                )
        if others := [file for file, records in by_file.items() if records.skipped and not records.taken]:
            self.warnings.append(f"Skipped what is not an audit log: {some_of(others, 5)}.")
        if not self.has_reads:
            self.warnings += [_NO_READS[cloud] for cloud in sorted(self.clouds & _NO_READS.keys())]

    def blind_spots(self) -> Iterator[str]:
        """For `trim`: the requests that this log would not have."""
        if EKS in self.clouds:
            yield "EKS does not log requests for events, so add the rights to those that the account needs."
        if GKE in self.clouds and self.has_reads:
            yield "GKE logs reads only while Data Access logs are on, and may leave out requests for events."
        if AKS in self.clouds and self.has_reads:
            yield "AKS's audit policy may leave out some reads, and requests for events."
        if not self.has_reads and not self.clouds & _NO_READS.keys():
            yield "The log has no get or list. If the audit policy leaves reads out, so does this."

    @contextmanager
    def progress(self) -> Iterator[Callable[[int], None]]:
        """Gives the function to call with each number of bytes that is read."""
        if not sys.stderr.isatty():
            yield lambda _: None
            return
        from rich import progress
        from rich.console import Console

        amounts = (progress.DownloadColumn(), progress.TransferSpeedColumn(), progress.TimeRemainingColumn())
        console = Console(stderr=True)
        with progress.Progress(
            "Reading", progress.BarColumn(), *amounts, console=console, transient=True
        ) as bar:
            task = bar.add_task("", total=sum(self.sizes.values()) or None)
            yield lambda size: bar.advance(task, size)


def _name(file: str) -> str:
    return "standard input" if file == _STDIN else file


def _pieces(
    file: BufferedReader, part: Part, records: Records, advance: Callable[[int], None]
) -> Iterator[bytes]:
    stream: BufferedReader | gzip.GzipFile = file
    piece, reached, shown = b"", part.start, part.start
    if part.start:
        file.seek(part.start)
    try:
        for _ in range(2):  # Firehose can gzip what CloudWatch has gzipped.
            if stream.peek(2)[:2] == _GZIP:
                stream = gzip.GzipFile(fileobj=stream, mode="rb")
        # `read` would lose what comes just before the place where a gzip file was cut.
        while more := stream.read1(min(PIECE, part.end - reached)):
            piece, reached = piece + more, reached + len(more)
            if len(piece) >= PIECE:
                yield piece
                piece, position = b"", file.tell() if file.seekable() else reached
                advance(position - shown)
                shown = position
    except (EOFError, zlib.error, gzip.BadGzipFile):
        if piece.endswith(b"\n") or not piece:  # Otherwise the cut record is counted.
            records.skip()
    yield piece


def _as_utf8(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """PowerShell's `>` writes UTF-16."""
    first = next(pieces)
    encoding, pieces = json.detect_encoding(first), chain([first], pieces)
    return pieces if encoding == "utf-8" else map(str.encode, codecs.iterdecode(pieces, encoding, "replace"))


def _files_at(path: str) -> list[str]:
    if path == _STDIN or not (path and Path(path).is_dir()):
        is_pattern = path != _STDIN and not Path(path).exists()
        return (is_pattern and sorted(glob.glob(path))) or [path]  # noqa: PTH207
    inside = glob.glob(f"{glob.escape(path)}/**", recursive=True)  # noqa: PTH207 (it leaves out hidden files)
    return sorted(file for file in inside if Path(file).is_file())
