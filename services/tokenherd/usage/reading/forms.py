"""The common forms of record. Many records of one form are far quicker to decode than each alone."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct

from tokenherd.usage.reading.clouds import AKS, EKS, GKE, AksRow, GkeEntry, from_aks_table, from_gke
from tokenherd.usage.reading.event import AuditEvent

_event = msgspec.json.Decoder(AuditEvent).decode


class _EventList(Struct, gc=False):
    items: list[AuditEvent]


class _Logged(Struct, gc=False):
    log: str


class _AksRecord(Struct, gc=False):
    properties: _Logged


class _EventHub(Struct, gc=False):
    records: list[_AksRecord]


class _EksRecord(Struct, gc=False):
    message: str


class _Subscription(Struct, gc=False, rename="camel"):
    log_events: list[_EksRecord]


class Form:
    def __init__(self, cloud: str, record: Any, events_in: Callable[[list[Any]], list[AuditEvent]]) -> None:
        self.cloud, self.events_in = cloud, events_in
        self.decode_lines = msgspec.json.Decoder(record).decode_lines
        self.decode_list = msgspec.json.Decoder(list[record]).decode


def _from_aks(records: list[_AksRecord]) -> list[AuditEvent]:
    return [_event(each.properties.log) for each in records]


def _from_eks(records: list[_EksRecord]) -> list[AuditEvent]:
    return [_event(each.message) for each in records]


FORMS = (
    Form("", AuditEvent, list),
    Form("", _EventList, lambda lists: [*chain(*(each.items for each in lists))]),
    Form(EKS, _EksRecord, _from_eks),
    Form(EKS, _Subscription, lambda sent: _from_eks([*chain(*(each.log_events for each in sent))])),
    Form(AKS, _AksRecord, _from_aks),
    Form(AKS, _EventHub, lambda sent: _from_aks([*chain(*(each.records for each in sent))])),
    Form(AKS, AksRow, lambda rows: list(map(from_aks_table, rows))),
    Form(GKE, GkeEntry, lambda entries: list(map(from_gke, entries))),
    Form("", _Logged, lambda lines: [_event(each.log) for each in lines]),
)
