"""The two exports that do not hold the API server's own event: GKE's log entries and AKS's tables."""

from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from tokenherd.usage.reading.event import (
    NULL,
    Annotations,
    AuditEvent,
    Impersonated,
    Instant,
    ObjectRef,
    Status,
    User,
)

T = TypeVar("T")

EKS, AKS, GKE = "EKS", "AKS", "GKE"

# From gRPC's codes.
_HTTP_CODES = {0: 200, 3: 400, 5: 404, 6: 409, 7: 403, 8: 429, 9: 422, 10: 409, 16: 401}


class _Authentication(Struct, frozen=True, gc=False, rename="camel"):
    principal_email: str = ""


class _Authorization(Struct, frozen=True, gc=False):
    granted: bool = False


_REFUSED = _Authorization(granted=False)


class _Caller(Struct, frozen=True, gc=False, rename="camel"):
    caller_ip: str = ""
    caller_supplied_user_agent: str = ""


class _Payload(Struct, gc=False, rename="camel"):
    method_name: str
    service_name: str = "k8s.io"
    resource_name: str = ""
    authentication_info: _Authentication = _Authentication()
    authorization_info: tuple[_Authorization, ...] = ()
    request_metadata: _Caller = _Caller()
    status: Status | None = None


class _Operation(Struct, frozen=True, gc=False):
    id: str = ""


class GkeEntry(Struct, gc=False, rename="camel"):
    proto_payload: _Payload
    timestamp: Instant
    insert_id: str = ""
    operation: _Operation = _Operation()
    labels: Annotations = Annotations()


class _GkeEvent(AuditEvent, gc=False):
    def read_object(self) -> ObjectRef:
        """Its `uri` is /GROUP/VERSION/[namespaces/NAMESPACE/]RESOURCE[/NAME[/SUBRESOURCE]]."""
        group, *path = self.uri[1:].split("/")
        path, namespace = path[1:], ""
        if len(path) > 1 and path[0] == "namespaces":
            namespace = path[1]
            if path[2:] not in ([], ["status"], ["finalize"]):
                path = path[2:]
        resource, name, subresource, *_ = (*path, "", "", "")
        return ObjectRef("" if group == "core" else group, resource, subresource, namespace, name)


def from_gke(entry: GkeEntry) -> AuditEvent:
    payload, caller = entry.proto_payload, entry.proto_payload.request_metadata
    if payload.service_name != "k8s.io":
        raise ValueError("an entry of another service")
    annotations = entry.labels
    if payload.authorization_info and not annotations.decision:
        decision = "forbid" if _REFUSED in payload.authorization_info else "allow"
        annotations = msgspec.structs.replace(annotations, decision=decision)
    method, _, verb = payload.method_name.rpartition(".")
    request_id = entry.operation.id or entry.insert_id
    names_an_object = method != "io.k8s"
    return (_GkeEvent if names_an_object else AuditEvent)(
        id=request_id,
        known_by_id=bool(request_id),
        at=entry.timestamp,
        verb=verb,
        uri="/" + payload.resource_name.removeprefix("/"),
        user=User(payload.authentication_info.principal_email),
        addresses=(caller.caller_ip,),
        agent=caller.caller_supplied_user_agent,
        status=Status(_HTTP_CODES.get(payload.status.code if payload.status else 0, 500)),
        annotations=annotations,
    )


class AksRow(Struct, rename="pascal", gc=False):
    """Of AKSAudit or AKSAuditAdmin. A query's result has each object as a string of JSON."""

    audit_id: str
    request_received_time: str = ""
    verb: str | None = None
    request_uri: str | None = None
    user_agent: str | None = None
    user: User | str | None = None
    impersonated_user: Impersonated | str | None = None
    source_ips: tuple[str, ...] | str | None = None
    object_ref: Raw = NULL
    response_status: Status | str | None = None
    annotations: Annotations | str | None = None


_decode_object_cell = msgspec.json.Decoder(ObjectRef | str | None).decode


class _AksEvent(AuditEvent, gc=False):
    def read_object(self) -> ObjectRef | None:
        return _object_in(_decode_object_cell(self.object_ref))


def from_aks_table(row: AksRow) -> AuditEvent:
    try:
        at = msgspec.convert(row.request_received_time, datetime)
    except msgspec.ValidationError:
        at = None
    if not (at and at.tzinfo):
        raise msgspec.ValidationError("RequestReceivedTime must be like 2027-01-02T15:04:05Z")
    return _AksEvent(
        id=row.audit_id,
        at=at,
        verb=row.verb or "",
        uri=row.request_uri or "",
        agent=row.user_agent,
        user=_user_in(row.user) or User(),
        impersonated=_impersonated_in(row.impersonated_user),
        addresses=_addresses_in(row.source_ips),
        object_ref=row.object_ref,
        status=_status_in(row.response_status),
        annotations=_annotations_in(row.annotations),
    )


def _cell_reader(kind: type[T]) -> Callable[[T | str | None], T | None]:
    decode = msgspec.json.Decoder(kind).decode

    def read(cell: T | str | None) -> T | None:
        if not isinstance(cell, str):
            return cell
        return None if cell in ("", "null", "None") else decode(cell)  # The az command prints None for null.

    return read


_user_in, _impersonated_in = _cell_reader(User), _cell_reader(Impersonated)
_addresses_in, _object_in = _cell_reader(tuple[str, ...]), _cell_reader(ObjectRef)
_status_in, _annotations_in = _cell_reader(Status), _cell_reader(Annotations)
