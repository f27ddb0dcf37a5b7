"""Cuts a log of any size into records, a piece at a time. A damaged record costs only itself."""

import csv
import json
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import chain

import msgspec

from tokenherd.usage.reading.clouds import EKS
from tokenherd.usage.reading.event import AuditEvent
from tokenherd.usage.reading.records import LISTS, MAX_DAMAGE, MAX_RECORD, TEXTS, Records, is_cut_off
from tokenherd.usage.reading.tables import read_rows, table_at

PIECE = 256 * 1024  # Small enough to stay in the processor's cache.
LONG_LINE = 2 * 2**20  # It is read from within, without waiting for its end.
# The API server takes bodies that are nested 10,000 deep, and such a request must not hide in the log.
RECURSION_LIMIT = 11_000

_TRIES_AT_MANY = 4  # In one piece. A record can follow the end of one list and the start of another.
_BATCH = 500

_JSON = json.JSONDecoder()
_OBJECT = re.compile(r"\{(?!\\)")
_OPENING = re.compile(rb'\{\s*+"[^"]{1,64}"')
_LIST = re.compile(rf'"(?:{"|".join(LISTS)})"\s*:\s*\[|(?P<event>"(?i:auditID)"|"protoPayload")')
_STRAY_LINE = re.compile(r'\n[ \t]*+[^\s\[\]},"][^\n]*+(?=\n)')
_S3_EXPORT = re.compile(rb"\n\d{4}-[\d:T-]{14}\.\d{3}Z (?=\{)")  # CloudWatch puts a time before each line.
_YAML = re.compile(rb"^(?:- |  )?(?:protoPayload|insertId|auditID|items|events):\s", re.MULTILINE)
_CSV = re.compile(rf'(?:[^\n{{]*?[,;\t])?"?(?:{"|".join(TEXTS)}|AuditId)"?(?:[,;\t]|\r?\n)'.encode())


def read_log(pieces: Iterable[bytes], records: Records) -> Iterator[list[AuditEvent]]:
    """`pieces` is UTF-8, cut anywhere. The first piece tells the form."""
    pieces = iter(pieces)
    first = next(pieces, b"")
    pieces = chain([first], pieces)
    if _CSV.match(first, 0, 4096):
        steps = _read_csv(_lines(pieces), records)
    elif not first.lstrip().startswith((b"{", b"[")) and _YAML.search(first):
        steps = _read_yaml(_lines(pieces), records)
    elif _S3_EXPORT.match(b"\n" + first[:100]):
        records.clouds.add(EKS)
        # A time that is left, between two pieces, only makes its piece slower.
        steps = _read_json((_S3_EXPORT.sub(b"\n", piece) for piece in pieces), records)
    else:
        steps = _read_json(pieces, records)
    for _ in steps:
        if len(records.events) >= _BATCH:
            yield records.take()
    if records.events:
        yield records.take()


def _read_json(pieces: Iterator[bytes], records: Records) -> Iterator[None]:
    rest, wanted = b"\n", 0  # `rest` keeps the line break before it, to tell where a line starts.
    for piece in pieces:
        rest += piece
        if len(rest) < wanted:
            continue
        end = max(rest.rfind(b"\n"), 0)
        if records.try_add_many(memoryview(rest)[:end]):
            rest = rest[end:]
        else:
            rest = yield from _scan_with_tables(rest, pieces, records, is_last=False)
        wanted = 2 * len(rest)  # So that a long record is not parsed again for each piece.
        yield
    if not records.try_add_many(rest):
        yield from _scan_with_tables(rest + b"\n", pieces, records, is_last=True)


def _scan_with_tables(
    data: bytes, pieces: Iterator[bytes], records: Records, *, is_last: bool
) -> Generator[None, None, bytes]:
    while table := table_at(data := data[_scan(data, records, is_last=is_last) :]):
        columns, first_row = table
        data = yield from read_rows(columns, data[first_row:], pieces, records)
    return data


def _scan(data: bytes, records: Records, *, is_last: bool) -> int:
    """Reads each object that is whole, wherever it stands. Stops at a table or a cut, and returns where."""
    text = data.decode("latin-1")  # Only to find where objects end: its positions are those of the bytes.
    at = failures = 0
    line_end, tries = -1, _TRIES_AT_MANY
    while found := _OBJECT.search(text, at):
        start = found.start()
        _count_stray_lines(text, at, start, records)
        if (tries := tries - 1) >= 0 and (at := _add_many(data, start, records)) > start:
            if not is_last and at - start > len(text) - at:
                return _with_line_break(text, at)  # What is left is most likely one cut record.
            continue
        if start > line_end:
            line_end = text.find("\n", start) % (len(text) + 1)
            if line_end < len(text) and records.try_add(data[start:line_end]):
                at = line_end
                continue
        if line_end == len(text) and line_end - start < LONG_LINE:
            return _with_line_break(text, start)
        try:
            at = _JSON.raw_decode(text, start)[1]
            if not records.try_add(data[start:at]):
                if table_at(data, start):
                    return start
                records.skip()
            continue
        except json.JSONDecodeError as error:
            broken_at, is_cut = error.pos, is_cut_off(error)
        except (ValueError, RecursionError):
            broken_at, is_cut = line_end, False
        if table_at(data, start):
            return start  # It is too large to hold, or damaged: read its rows one by one.
        listed = _LIST.search(text, start, min(start + 4096, broken_at))
        if listed and not listed["event"]:
            at = listed.end()  # An export too large to hold, or a damaged one: read its records one by one.
            if is_cut and is_last and text.count("{", at) == text.count("}", at):
                records.skip()  # It was cut between two records.
        elif is_cut and not is_last and len(text) - start < MAX_RECORD:
            return _with_line_break(text, start)
        else:
            records.skip()
            is_a_line = text.endswith("\n", 0, start) and line_end - start > 2
            at = line_end if is_a_line else len(text) if is_cut else max(broken_at, start + 1)
        if (failures := failures + 1) > MAX_DAMAGE:
            records.skip(text.count("\n", at + 1))
            return len(text)
    _count_stray_lines(text, at, len(text), records)
    last_line = text.rfind("\n", at)
    return last_line if last_line >= 0 and len(text) - last_line < PIECE else len(text)


def _with_line_break(text: str, start: int) -> int:
    return start - 1 if text.endswith("\n", 0, start) else start


def _add_many(data: bytes, start: int, records: Records) -> int:
    """Reads up to the last object that opens like this one, and returns where that is.

    If it is an object within a record, what comes before it is no whole JSON, and nothing is read.
    """
    opening = _OPENING.match(data, start)
    if not opening or (end := data.rfind(opening[0], start + 1)) < 0:
        return start
    some = data[start:end].rstrip()
    is_read = records.try_add_many(some.removesuffix(b","), with_commas=some.endswith(b","))
    return end if is_read else start


def _count_stray_lines(text: str, start: int, end: int, records: Records) -> None:
    if end - start > 2 and (count := len(_STRAY_LINE.findall(text, start, end))):
        records.skip(count)


def _lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        yield from lines
        if len(rest) > MAX_RECORD:
            yield rest
            rest = b""
    yield rest


def _read_yaml(lines: Iterable[bytes], records: Records) -> Iterator[None]:
    """As `gcloud logging read` prints it."""
    from tokenherd.model.text.yaml import InvalidInput, from_yaml  # Slow to import.

    document = bytearray()
    for line in chain(lines, [b"---"]):
        if line.rstrip() != b"---":
            if len(document) <= MAX_RECORD:
                document += line + b"\n"
            continue
        try:
            if (content := from_yaml(bytes(document), "the log")) is not None:
                records.add(msgspec.json.encode(content))
        except InvalidInput:
            records.skip()
        document.clear()
        yield


def _read_csv(lines: Iterator[bytes], records: Records) -> Iterator[None]:
    """As the consoles of CloudWatch and Log Analytics save a query's result."""
    texts = (line.decode(errors="replace") + "\n" for line in lines)
    header = next(texts)
    csv.field_size_limit(MAX_RECORD)
    rows = csv.DictReader(chain([header], texts), restkey="", delimiter=max(",;\t", key=header.count))
    while True:
        try:
            records.add(msgspec.json.encode(next(rows)))
        except csv.Error:
            records.skip()
        except StopIteration:
            return
        yield
