"""The common forms of record. Many records of one form are far quicker to decode than each alone."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec import Struct

from tokenherd.usage.reading.clouds import AKS, EKS, GKE, AksRow, GkeEntry, from_aks_table, from_gke
from tokenherd.usage.reading.event import AuditEvent, decode_event


class _Logged(Struct, gc=False):
    log: str


class _AksRecord(Struct, gc=False):
    properties: _Logged


class _EksRecord(Struct, gc=False):
    message: str


class _InsightsCell(Struct, gc=False):
    field: str
    value: str


class Form:
    """Records that have `key`. Looking for it saves a pass over records of another form."""

    def __init__(self, cloud: str, key: str, record: Any, events_in: Callable[[Any], Iterable[AuditEvent]]):
        self.cloud, self.key = cloud, f'"{key}"'.encode()
        self._record, self._events_in = record, events_in
        self._decode_lines = msgspec.json.Decoder(record).decode_lines
        self._decode_list = msgspec.json.Decoder(list[record]).decode

    def read(self, records: bytes | memoryview, *, with_commas: bool) -> list[AuditEvent]:
        found = self._decode_list(b"[%s]" % records) if with_commas else self._decode_lines(records)
        return list(self._events_in(found))

    def listed_under(self, key: str) -> "Form":
        batch = msgspec.defstruct("Batch", [("records", list[self._record])], rename={"records": key})  # type: ignore[name-defined]
        return Form(
            self.cloud,
            key,
            batch,
            lambda sent: self._events_in([one for each in sent for one in each.records]),
        )


class _Rows(Form):
    """Each record is a list of objects, and is entered and left between two of them."""

    def read(self, records: bytes | memoryview, *, with_commas: bool) -> list[AuditEvent]:
        return super().read(b"[%s]" % records, with_commas=True)


def _from_insights(rows: list[list[_InsightsCell]]) -> list[AuditEvent]:
    return [decode_event(cell.value) for row in rows for cell in row if cell.field == "@message"]


_NATIVE = Form("", "auditID", AuditEvent, iter)
_EKS = Form(EKS, "message", _EksRecord, lambda records: [decode_event(each.message) for each in records])
_AKS = Form(
    AKS, "properties", _AksRecord, lambda records: [decode_event(each.properties.log) for each in records]
)

# A batch comes before its records' form, whose key it has too.
FORMS = (
    _NATIVE.listed_under("items"),
    _NATIVE,
    _EKS.listed_under("logEvents"),
    _EKS.listed_under("events"),
    _EKS,
    _AKS.listed_under("records"),
    _AKS,
    _Rows(EKS, "@message", list[_InsightsCell], _from_insights),
    Form(AKS, "AuditId", AksRow, lambda rows: map(from_aks_table, rows)),
    Form(GKE, "protoPayload", GkeEntry, lambda entries: map(from_gke, entries)),
    Form("", "log", _Logged, lambda lines: [decode_event(each.log) for each in lines]),
)
