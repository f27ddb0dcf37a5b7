"""Reads the audit logs that were named, and says what was wrong with them."""

import codecs
import glob
import gzip
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase, BufferedReader
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import cast

from tokenherd.model.errors import TokenherdError
from tokenherd.model.text.phrases import counted, some_of
from tokenherd.usage.reading.event import AuditEvent
from tokenherd.usage.reading.log import PIECE, RECURSION_LIMIT, read_log
from tokenherd.usage.reading.records import AKS, EKS, GKE, Records
from tokenherd.usage.tally import Selection, Tally

_STDIN = "-"
_GZIP = b"\x1f\x8b"
_FORMS = "the API server's JSON lines, an EventList, or an export of EKS, AKS or GKE"
_NO_READS = {
    AKS: "This AKS log has no get or list: AKSAuditAdmin and kube-audit-admin leave them out.",
    GKE: "This GKE log has no get or list: reads are logged only with Data Access logs turned on.",
}


@contextmanager
def tallying(selection: Selection) -> Iterator[Tally]:
    try:
        with SpooledTemporaryFile(2**20) as spill:
            yield Tally(selection, spill)
    except OSError as error:
        raise TokenherdError(f"cannot write a temporary file: {error.strerror}; set TMPDIR") from None


class Logs:
    """Iterate once, for the events. The other attributes describe what has been read."""

    def __init__(self, paths: list[str]) -> None:
        self.skipped = 0
        self.warnings: list[str] = []
        self.clouds: set[str] = set()
        self.has_reads = False
        self._paths = paths
        self._named = {path for path in paths if path == _STDIN or not Path(path).is_dir()}

    def __iter__(self) -> Iterator[list[AuditEvent]]:
        sys.setrecursionlimit(RECURSION_LIMIT)
        files = list(dict.fromkeys(file for path in self._paths for file in _files_at(path)))
        others, total = [], 0
        with _progress(files) as advance:
            for file in files:
                records, name = Records(), "standard input" if file == _STDIN else file
                for events in self._read(file, name, records, advance):
                    self.clouds |= records.clouds
                    self.has_reads = self.has_reads or any(each.verb in ("get", "list") for each in events)
                    yield events
                total += records.taken
                if records.skipped and records.taken:
                    self.skipped += records.skipped
                    self.warnings.append(
                        f"{name}: skipped {counted(records.skipped, 'record')}, as cut, damaged or no audit "
                        f"event. The first comes after {counted(records.first_skipped_after, 'event')}."
                    )
                elif records.skipped:
                    if file in self._named:
                        raise TokenherdError(f"{name} is not an audit log: expected {_FORMS}")
                    others.append(name)
        if not total:
            raise TokenherdError(f"there is no audit log with an event in {some_of(self._paths, 3)}")
        if others:
            self.warnings.append(f"Skipped what is not an audit log: {some_of(others, 5)}.")
        if not self.has_reads:
            self.warnings += [_NO_READS[cloud] for cloud in sorted(self.clouds & _NO_READS.keys())]

    def blind_spots(self) -> Iterator[str]:
        """For `trim`: the requests that this log would not have."""
        if EKS in self.clouds:
            yield "EKS does not log requests for events, so add the rights to those that the account needs."
        if GKE in self.clouds:
            yield "GKE leaves out requests for events, and reads unless Data Access logs are on."
        if AKS in self.clouds and self.has_reads:
            yield "AKS's audit policy leaves some requests out, such as those for events."
        if not self.has_reads and not self.clouds & _NO_READS.keys():
            yield "The log has no get or list. If the audit policy leaves reads out, so does this."

    def _read(
        self, file: str, name: str, records: Records, advance: Callable[[int], None]
    ) -> Iterator[list[AuditEvent]]:
        try:
            with ExitStack() as stack:
                source = sys.stdin.buffer if file == _STDIN else stack.enter_context(Path(file).open("rb"))
                yield from read_log(
                    _as_utf8(_pieces(cast(BufferedReader, source), records, advance)), records
                )
        except OSError as error:
            raise TokenherdError(f"{name} cannot be read: {error.strerror}") from None


def _pieces(source: BufferedReader, records: Records, advance: Callable[[int], None]) -> Iterator[bytes]:
    stream: BufferedReader | gzip.GzipFile = source
    piece, size, position, is_file = b"", 0, 0, source.seekable()
    try:
        for _ in range(2):  # Firehose can gzip what CloudWatch has gzipped.
            if stream.peek(2)[:2] == _GZIP:
                stream = gzip.GzipFile(fileobj=stream, mode="rb")
        # `read` would lose what comes just before the place where a gzip file was cut.
        while more := cast(BufferedIOBase, stream).read1(PIECE):
            if len(piece := piece + more) >= PIECE:
                yield piece
                piece, size = b"", size + len(piece)
                advance(-position + (position := source.tell() if is_file else size))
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
    if path == _STDIN or not Path(path).is_dir():
        is_pattern = path != _STDIN and not Path(path).exists()
        return (is_pattern and sorted(glob.glob(path))) or [path]  # noqa: PTH207
    inside = (each for each in Path(path).rglob("*") if each.is_file())
    return sorted(
        str(each) for each in inside if not any(p.startswith(".") for p in each.relative_to(path).parts)
    )


@contextmanager
def _progress(files: list[str]) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

    are_files = all(Path(file).is_file() for file in files)
    columns = ("Reading", BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        task = progress.add_task(
            "", total=sum(Path(file).stat().st_size for file in files) if are_files else None
        )
        yield lambda size: progress.advance(task, size)
