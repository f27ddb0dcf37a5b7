"""The two exports that do not hold the API server's own event: GKE's log entries and AKS's tables."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from tokenherd.usage.reading.event import Annotations, AuditEvent, Instant, ObjectRef, Status, User

# From gRPC's codes.
_HTTP_CODES = {0: 200, 3: 400, 5: 404, 6: 409, 7: 403, 8: 429, 9: 422, 10: 409, 16: 401}
_AKS_TEXTS = {"AuditId": "auditID", "Verb": "verb", "RequestUri": "requestURI", "UserAgent": "userAgent"}
_AKS_OBJECTS = {
    "User": "user",
    "ImpersonatedUser": "impersonatedUser",
    "SourceIps": "sourceIPs",
    "ObjectRef": "objectRef",
    "ResponseStatus": "responseStatus",
    "Annotations": "annotations",
}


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


class _Entry(Struct, rename="camel"):
    proto_payload: _Payload
    timestamp: Instant
    insert_id: str = ""
    operation: _Operation = _Operation()
    labels: Annotations = Annotations()


GKE_ENTRY = msgspec.json.Decoder(_Entry)


def from_gke(entry: _Entry) -> AuditEvent:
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


def from_aks_table(record: bytes | Raw) -> AuditEvent:
    """A row of AKSAudit or AKSAuditAdmin. A query's result has each object as a string of JSON."""
    row = msgspec.json.decode(record, type=dict[str, Any])
    event = {name: row[column] for column, name in _AKS_TEXTS.items() if row.get(column)}
    for column, name in _AKS_OBJECTS.items():
        if (value := row.get(column)) and value != "None":  # The az command prints that for null.
            event[name] = msgspec.json.decode(value) if isinstance(value, str) else value
    try:
        event["requestReceivedTimestamp"] = msgspec.convert(row.get("RequestReceivedTime"), Instant)
    except msgspec.ValidationError:
        raise msgspec.ValidationError("RequestReceivedTime must be like 2027-01-02T15:04:05Z") from None
    return msgspec.json.decode(msgspec.json.encode(event), type=AuditEvent)
