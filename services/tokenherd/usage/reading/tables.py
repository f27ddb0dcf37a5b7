"""Reads a result of the Log Analytics API row by row. Its rows are lists, and only its head names them."""

import json
import re
from collections.abc import Generator, Iterator
from itertools import chain

import msgspec

from tokenherd.usage.reading.records import MAX_DAMAGE, MAX_RECORD, Column, Records, is_cut_off

_JSON = json.JSONDecoder()
_NAME = rb'(?: "name" : "[^"]*+" ,)?'  # It follows the columns if the keys were sorted.
_TABLE = rb"\{" + _NAME + rb' "columns" : (\[[^\]]{0,65536}+\]) ,' + _NAME + rb' "rows" : \['
_HEAD = re.compile((rb' (?:\{ "tables" : \[ )?' + _TABLE).replace(b" ", rb"\s*+"))
_CONTENT = re.compile(r"[^\s,]")
_NEXT_RECORD = re.compile(r'(?<=\n)\{|\{(?=\s*+"tables")')  # After a table that was cut off.
_NEXT_ROW_OR_RECORD = re.compile(rf"(?P<row>\]\s*+,(?=\s*+\[))|{_NEXT_RECORD.pattern}")


def table_at(data: bytes, start: int = 0) -> tuple[list[Column], int] | None:
    """If a table opens there: its columns, and where its rows begin."""
    head = _HEAD.match(data, start)
    try:
        return head and (msgspec.json.decode(head[1], type=list[Column]), head.end())
    except (ValueError, RecursionError):
        return None


def read_rows(
    columns: list[Column], rest: bytes, pieces: Iterator[bytes], records: Records
) -> Generator[None, None, bytes]:
    """Reads on to the end of the rows. Returns what is still to be read."""
    most_skipped = records.skipped + MAX_DAMAGE
    for piece in chain([b""], pieces):
        rest += piece
        while True:
            rows, rest, next_row = _whole_rows(rest)
            records.add_rows(columns, rows)
            if not next_row or records.skipped >= most_skipped:
                break
            records.skip()
            rest = rest[next_row:]
        yield
        if rest.startswith(b"]"):
            return rest
        if next_row or rest.startswith(b"{") or len(rest) > MAX_RECORD:
            break
    records.skip()
    return rest if rest.startswith(b"{") else b""


def _whole_rows(data: bytes) -> tuple[list[bytes], bytes, int]:
    """Also gives what follows them, and, if that is a damaged row, where in it the next row begins."""
    text, at = data.decode("latin-1"), 0  # Its positions are those of the bytes.
    rows: list[bytes] = []
    while (found := _CONTENT.search(text, at)) and found[0] not in "]{":
        start = found.start()
        try:
            at = _JSON.raw_decode(text, start)[1]
        except (ValueError, RecursionError) as error:
            is_cut = isinstance(error, json.JSONDecodeError) and is_cut_off(error)
            end = (_NEXT_RECORD if is_cut else _NEXT_ROW_OR_RECORD).search(text, start)
            if end and not end.lastgroup:
                return rows, data[end.start() :], 0
            return rows, data[start:], end.end() - start if end else 0
        rows.append(data[start:at])
    return rows, data[found.start() :] if found else b"", 0
