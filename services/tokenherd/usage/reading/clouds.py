"""The two exports that do not hold the API server's own event: GKE's log entries and AKS's tables."""

from datetime import datetime
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from tokenherd.usage.reading.event import (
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


class _Authentication(Struct, frozen=True, rename="camel"):
    principal_email: str = ""


class _Authorization(Struct):
    granted: bool = False


class _Caller(Struct, frozen=True, rename="camel"):
    caller_ip: str = ""
    caller_supplied_user_agent: str = ""


class _Payload(Struct, rename="camel"):
    method_name: str
    service_name: str = "k8s.io"
    resource_name: str = ""
    authentication_info: _Authentication = _Authentication()
    authorization_info: tuple[_Authorization, ...] = ()
    request_metadata: _Caller = _Caller()
    status: Status | None = None


class _Operation(Struct, frozen=True):
    id: str = ""


class GkeEntry(Struct, rename="camel"):
    proto_payload: _Payload
    timestamp: Instant
    insert_id: str = ""
    operation: _Operation = _Operation()
    labels: Annotations = Annotations()


def from_gke(entry: GkeEntry) -> AuditEvent:
    payload, caller = entry.proto_payload, entry.proto_payload.request_metadata
    if payload.service_name != "k8s.io":
        raise ValueError("an entry of another service")
    annotations = entry.labels
    if payload.authorization_info and not annotations.decision:
        decision = "allow" if all(each.granted for each in payload.authorization_info) else "forbid"
        annotations = msgspec.structs.replace(annotations, decision=decision)
    method, _, verb = payload.method_name.rpartition(".")
    ref = None if method == "io.k8s" else _object_named(payload.resource_name)
    request_id = entry.operation.id or entry.insert_id
    return AuditEvent(
        id=request_id,
        known_by_id=bool(request_id),
        at=entry.timestamp,
        verb=verb,
        uri="/" + payload.resource_name.removeprefix("/"),
        user=User(payload.authentication_info.principal_email),
        addresses=(caller.caller_ip,),
        agent=caller.caller_supplied_user_agent,
        object_ref=Raw(msgspec.json.encode(ref)),
        status=Status(_HTTP_CODES.get(payload.status.code if payload.status else 0, 500)),
        annotations=annotations,
    )


def _object_named(resource_name: str) -> ObjectRef:
    """GROUP/VERSION/[namespaces/NAMESPACE/]RESOURCE[/NAME[/SUBRESOURCE]]"""
    group, *path = resource_name.split("/")
    path, namespace = path[1:], ""
    if len(path) > 1 and path[0] == "namespaces":
        namespace = path[1]
        if path[2:] not in ([], ["status"], ["finalize"]):
            path = path[2:]
    resource, name, subresource, *_ = (*path, "", "", "")
    return ObjectRef("" if group == "core" else group, resource, subresource, namespace, name)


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
    object_ref: ObjectRef | str | None = None
    response_status: Status | str | None = None
    annotations: Annotations | str | None = None


def from_aks_table(row: AksRow) -> AuditEvent:
    try:
        at = msgspec.convert(row.request_received_time, datetime)
    except msgspec.ValidationError:
        at = None
    if not (at and at.tzinfo):
        raise msgspec.ValidationError("RequestReceivedTime must be like 2027-01-02T15:04:05Z")
    return AuditEvent(
        id=row.audit_id,
        at=at,
        verb=row.verb or "",
        uri=row.request_uri or "",
        agent=row.user_agent,
        user=_cell(row.user, User) or User(),
        impersonated=_cell(row.impersonated_user, Impersonated),
        addresses=_cell(row.source_ips, tuple[str, ...]),
        object_ref=Raw(msgspec.json.encode(_cell(row.object_ref, ObjectRef))),
        status=_cell(row.response_status, Status),
        annotations=_cell(row.annotations, Annotations),
    )


def _cell(value: T | str | None, kind: type[T]) -> T | None:
    if not isinstance(value, str):
        return value
    # The az command prints None for null.
    return None if value in ("", "null", "None") else msgspec.json.decode(value, type=kind)
