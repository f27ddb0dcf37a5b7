"""Takes the audit events out of one JSON record, whatever it was wrapped in."""

import json
from collections.abc import Iterable

import msgspec
from msgspec import Raw, Struct, field

from tokenherd.usage.reading.clouds import AKS, EKS, GKE, AksRow, GkeEntry, from_aks_table, from_gke
from tokenherd.usage.reading.event import AuditEvent, decode_event
from tokenherd.usage.reading.forms import FORMS

# The keys under which an export lists its records.
LISTS = ("items", "events", "logEvents", "records", "results", "entries")
# The keys, and the columns of a CSV file, that hold an event as a string.
TEXTS = ("message", "@message", "log", "log_s")

MAX_RECORD = 16 * 2**20  # An event with two bodies of the API server's largest has 6 MiB.
MAX_DAMAGE = 1000  # In one piece or table. Each failure costs as much as a pass over the piece.

_MAX_WRAPPINGS = 6
_HEAD = 4096  # Bytes in which the key of a form is looked for.
_ABSENT = Raw()


class _Properties(Struct):
    log: str | None = None


class Column(Struct):
    name: str


class _Table(Struct):
    columns: list[Column]
    rows: list[Raw]


class _Wrapper(Struct, rename="camel"):
    items: list[Raw] | None = None
    events: list[Raw] | None = None
    log_events: list[Raw] | None = None
    records: list[Raw] | None = None
    results: list[Raw] | None = None
    entries: list[Raw] | None = None
    tables: list[_Table] | None = None
    message: str | None = None
    at_message: str | None = field(default=None, name="@message")
    log: str | None = None
    log_s: str | None = field(default=None, name="log_s")
    properties: _Properties | None = None
    cell: str | None = field(default=None, name="field")  # CloudWatch Logs Insights has a list of these.
    value: Raw = _ABSENT
    proto_payload: Raw = _ABSENT
    audit_id: str | None = field(default=None, name="AuditId")
    # What CloudWatch adds that is no record.
    message_type: str | None = None
    searched_completely: bool | None = None
    records_scanned: float | None = None


class _EventList(Struct):
    items: list[Raw] | None


_decode_event_list = msgspec.json.Decoder(_EventList).decode
_decode_wrapper = msgspec.json.Decoder(_Wrapper | list[Raw]).decode
_decode_row = msgspec.json.Decoder(list[Raw]).decode


def is_cut_off(error: json.JSONDecodeError) -> bool:
    """Whether more text could mend it."""
    return error.msg.startswith("Unterminated") or len(error.doc) - error.pos < 16


class Records:
    """Collects events until they are taken. What holds none is counted."""

    def __init__(self) -> None:
        self.events: list[AuditEvent] = []
        self.taken = 0
        self.skipped = 0
        self.first_skipped_after = 0  # That many events.
        self.first_mismatch: str | None = None  # Of a record that was JSON, with a wrong or missing field.
        self.clouds: set[str] = set()

    def take(self) -> list[AuditEvent]:
        events, self.events = self.events, []
        self.taken += len(events)
        return events

    def skip(self, count: int = 1) -> None:
        if not self.skipped:
            self.first_skipped_after = self.taken + len(self.events)
        self.skipped += count

    def extend(self, later: "Records") -> None:
        """With the counts of a later part of the same file."""
        if later.skipped and not self.skipped:
            self.first_skipped_after = self.taken + later.first_skipped_after
        self.first_mismatch = self.first_mismatch or later.first_mismatch
        self.taken, self.skipped = self.taken + later.taken, self.skipped + later.skipped

    def add(self, record: bytes, depth: int = 0) -> None:
        if not self.try_add(record, depth):
            self.skip()

    def try_add(self, record: bytes, depth: int = 0) -> bool:
        """False, with nothing added or counted, if it is no JSON of a known form."""
        cause = None
        try:
            if b'"auditID"' in record:
                try:
                    self.events.append(decode_event(record))
                    return True
                except msgspec.ValidationError as error:
                    cause = str(error)  # It may yet be a list of them.
            if depth < _MAX_WRAPPINGS and self._unwrap(record, depth + 1):
                return True
        except msgspec.ValidationError as error:
            cause = str(error)
        except (ValueError, RecursionError):
            pass
        self.first_mismatch = self.first_mismatch or cause
        return False

    def try_add_many(self, records: bytes | memoryview, *, with_commas: bool = False) -> bool:
        """False, with nothing added, unless all are whole and of one of the common forms."""
        head = bytes(records[:_HEAD])
        for form in (each for each in FORMS if each.key in head):
            try:
                self.events += form.read(records, with_commas=with_commas)
            except (ValueError, RecursionError):
                continue
            self.clouds |= {form.cloud} - {""}
            return True
        return False

    def try_add_event_list(self, body: bytearray) -> bool:
        """As the API server's webhook sends it, and no other form."""
        try:
            items = _decode_event_list(body).items
        except (ValueError, RecursionError):
            return False
        for item in items or ():
            try:
                self.events.append(decode_event(item))
            except (ValueError, RecursionError):
                self.skip()
        return bool(self.events) or not self.skipped

    def add_rows(self, columns: list[Column], rows: Iterable[bytes | Raw], depth: int = 0) -> None:
        names, named = [column.name for column in columns], []
        for row in rows:
            try:
                named.append(msgspec.json.encode(dict(zip(names, _decode_row(row), strict=False))))
            except (ValueError, RecursionError):
                self.skip()
        if not self.try_add_many(b"".join(named)):
            for record in named:
                self.add(record, depth)

    def _unwrap(self, record: bytes, depth: int) -> bool:
        found = _decode_wrapper(record)
        if isinstance(found, list):
            return self._add_all(found, depth)
        if found.message_type == "CONTROL_MESSAGE":
            return True
        if text := found.message or found.at_message:
            return self._add_text(text, EKS, depth)
        if text := found.log_s or (found.properties.log if found.properties else None):
            return self._add_text(text, AKS, depth)
        if found.log:  # From a container runtime or a log shipper.
            return self.try_add(found.log.encode(), depth)
        if found.proto_payload:
            return self._add_converted(from_gke(msgspec.json.decode(record, type=GkeEntry)), GKE)
        if found.audit_id:
            return self._add_converted(from_aks_table(msgspec.json.decode(record, type=AksRow)), AKS)
        if found.cell:
            is_event = found.cell == "@message"
            return not is_event or self._add_text(msgspec.json.decode(found.value, type=str), EKS, depth)
        for table in found.tables or ():
            self.add_rows(table.columns, table.rows, depth)
        for listed in (
            found.items,
            found.events,
            found.log_events,
            found.records,
            found.results,
            found.entries,
        ):
            if listed is not None:
                return self._add_all(listed, depth)
        return (found.tables, found.searched_completely, found.records_scanned) != (None, None, None)

    def _add_all(self, records: list[Raw], depth: int) -> bool:
        for record in records:
            self.add(bytes(record), depth)
        return True

    def _add_text(self, text: str, cloud: str, depth: int) -> bool:
        if added := self.try_add(text.encode(), depth):
            self.clouds.add(cloud)
        return added

    def _add_converted(self, event: AuditEvent, cloud: str) -> bool:
        self.events.append(event)
        self.clouds.add(cloud)
        return True
