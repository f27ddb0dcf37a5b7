"""Audit events that a test makes up."""

import secrets

import msgspec

from tokenherd.model.events.subjects import of_event
from tokenherd.model.events.types import Event

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


def made_up(what, time="2027-01-01T00:00:00Z", namespace="ci", name="deployer", kind="ManagedToken", **data):
    account = {"cluster": "local", "kind": "ServiceAccount", "namespace": "ci", "name": "bot", "uid": "a1"}
    return {
        "specversion": "1.0",
        "id": secrets.token_hex(8),
        "source": "/tokenherd/default",
        "type": f"io.tokenherd.{what}.v1",
        "time": time,
        "traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01",
        "data": {
            "owner": {"kind": kind, "namespace": namespace, "name": name, "uid": "o1"},
            "reason": "Requested",
            **data,
            "object": account | data.get("object", {}),
        },
    }


def typed(event):
    return msgspec.convert(event, Event)


def subject_of(event):
    return of_event(typed(event), "local")
