"""The audit events as JSON Schemas and as an AsyncAPI document."""

import msgspec

from tokenherd.manifests.crd import structural
from tokenherd.model.events.types import EVENT_TYPES, Event, event_type
from tokenherd.model.objects import Json

_IN_ANY_EVENT = (
    "owner",
    "object",
    "reason",
    "message",
    "confirmed",
    "truncated",
    "causedBy",
    "ownerLabels",
    "author",
    "fieldManager",
    "requestReason",
)
_SUBJECT_PARTS = {
    "cluster": "The cluster of the owner's account. tokenherd's own cluster is local.",
    "namespace": "The owner's namespace, or _ if it has none.",
    "kind": "The owner's kind, in lower case.",
    "name": "The owner's name. Each byte outside [a-z0-9-] is written %XX.",
}


def schema_path(what: str) -> str:
    return f"events/{event_type(what)}.json"


def event_schema(what: str) -> Json:
    """Self-contained, and open to fields that a later release adds."""
    about = EVENT_TYPES[what]
    (root,), components = msgspec.json.schema_components([Event], ref_template="{name}")
    event = structural(root, components)
    event["required"] = ["specversion", *event["required"]]
    event["properties"]["type"] = {"type": "string", "const": event_type(what)}
    data = event["properties"]["data"]
    data["required"] = [*data["required"], *about.always]
    data["properties"] = {
        name: data["properties"][name] for name in (*_IN_ANY_EVENT, *about.always, *about.maybe)
    }
    # AsyncAPI's own schemas are a superset of this draft.
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": event_type(what),
        "description": about.when,
        **event,
    }


def asyncapi() -> Json:
    names = {what: what.replace(".", "-") for what in EVENT_TYPES}
    headers = {
        "traceparent": {"type": "string", "description": "The same as the event's."},
        "Nats-Msg-Id": {"type": "string", "description": "The event's id."},
    }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "tokenherd audit events",
            "version": "1",
            "description": "CloudEvents 1.0 in structured JSON, kept in the JetStream stream "
            "TOKENHERD_AUDIT. Each comes at least once. Types, fields and reasons may be added.",
            "license": {"name": "Apache-2.0"},
        },
        "defaultContentType": "application/cloudevents+json",
        "servers": {"nats": {"host": "127.0.0.1:4222", "protocol": "nats", "description": "As in NATS_URL."}},
        "channels": {name: _channel(what, name) for what, name in names.items()},
        "operations": {
            f"send-{name}": {"action": "send", "channel": {"$ref": f"#/channels/{name}"}}
            for name in names.values()
        },
        "components": {
            "parameters": {part: {"description": about} for part, about in _SUBJECT_PARTS.items()},
            "schemas": {"headers": {"type": "object", "properties": headers, "required": list(headers)}},
        },
    }


def _channel(what: str, name: str) -> Json:
    message = {
        "name": event_type(what),
        "summary": EVENT_TYPES[what].when,
        "headers": {"$ref": "#/components/schemas/headers"},
        "payload": {"$ref": f"./{schema_path(what)}"},
    }
    return {
        "address": ".".join(("tokenherd.audit", what, *(f"{{{part}}}" for part in _SUBJECT_PARTS))),
        "parameters": {part: {"$ref": f"#/components/parameters/{part}"} for part in _SUBJECT_PARTS},
        "messages": {name: message},
    }
