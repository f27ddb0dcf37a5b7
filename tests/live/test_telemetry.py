"""Audit events, traces and logs: what they carry, and what they never do."""

import base64
import json
import secrets
from datetime import datetime

import pytest
from nats.js.errors import APIError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.herd import Herd
from tests.support.waiting import eventually

RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


@pytest.fixture(scope="module")
def herd(kube, collector):
    endpoint = f"http://127.0.0.1:{collector.server_port}"
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    with Herd(kube, TOKENHERD_NAME="prod", TOKENHERD_LOG_LEVEL="debug", **settings) as running:
        running.start()
        yield running


def spans_in(collector):
    """By span id: the service, the name and the parent's id."""
    return {
        span.span_id.hex(): (service, span.name, span.parent_span_id.hex())
        for body in list(collector.bodies)
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for service in [a.value.string_value for a in resource.resource.attributes if a.key == "service.name"]
        for scope in resource.scope_spans
        for span in scope.spans
    }


def test_events_have_the_contracts_shape(herd, kube, ns):
    herd.ready(f"{ns}/my.app", rules=RULES)
    herd.settle()

    events = {event["what"]: event for event in herd.audit(ns)}
    owner = {
        "kind": "ManagedToken",
        "namespace": ns,
        "name": "my.app",
        "uid": kube.uid("ManagedToken", f"{ns}/my.app"),
    }
    for what, event in events.items():
        assert event["subject"] == f"tokenherd.audit.{what}.local.{ns}.managedtoken.my%2Eapp"
        assert (event["specversion"], event["source"]) == ("1.0", "/tokenherd/prod")
        assert event["headers"]["traceparent"] == event["traceparent"]
        assert datetime.fromisoformat(event["time"]).tzinfo
        written = event["data"]["object"]
        assert event["data"]["owner"] == owner
        assert written["uid"] == kube.uid(written["kind"], f"{written['namespace']}/{written['name']}")
    assert len({event["id"] for event in events.values()}) == 5
    binding = kube.list("RoleBinding", ns)[0]
    assert events["role.created"]["data"]["rules"] == RULES
    assert all(events["rolebinding.created"]["data"][key] == binding[key] for key in ("roleRef", "subjects"))
    issued = events["token.issued"]["data"]
    assert issued["secret"] == {"namespace": ns, "name": "my.app-token"}
    assert issued["expiresAt"] == kube.secret(f"{ns}/my.app-token")["expiration"]
    assert (issued["object"]["kind"], issued["grants"][0]["rules"]) == ("ServiceAccount", RULES)


def test_audit_events_cannot_be_deleted(herd, ns):
    herd.ready(f"{ns}/app")

    for erase in (
        lambda js: js.delete_msg("TOKENHERD_AUDIT", 1),
        lambda js: js.purge_stream("TOKENHERD_AUDIT"),
    ):
        with pytest.raises(APIError):
            herd.bus.call(erase)


def test_one_trace_runs_from_the_watch_to_the_audit_event(herd, kube, ns, collector):
    first = herd.ready(f"{ns}/app")
    herd.settle()
    kube.delete("ServiceAccount", f"{ns}/app")
    herd.told(ns, "token.issued", reason="ServiceAccountReplaced")
    _, trace_id, span_id, _ = herd.audit(ns)[-1]["traceparent"].split("-")

    def ancestry():
        spans, chain, current = spans_in(collector), [], span_id
        while current:
            assert current in spans
            chain.append((current, *spans[current][:2]))
            current = spans[current][2]
        return chain

    chain = eventually(ancestry, "the whole trace")
    assert [link[1:] for link in reversed(chain)] == [
        ("tokenherd-watcher", "watch ServiceAccount"),
        ("tokenherd-reconciler", "reconcile ManagedToken"),
        ("tokenherd-reconciler", "audit token.issued"),
    ]
    calls = {name for _, name, parent in spans_in(collector).values() if parent == chain[1][0]}
    assert {"GET", "POST", "PATCH", "DELETE"} <= calls
    logged = [line for line in herd.running("reconciler")[0].said("token.issued") if ns in line["owner"]]
    assert logged[-1]["trace_id"] == trace_id != logged[0]["trace_id"]
    assert herd.token(f"{ns}/app") != first


def test_no_secret_data_reaches_the_bus_a_log_a_trace_a_status_or_an_event(herd, kube, ns, collector):
    everything_on_the_bus = []

    async def overhear(message):
        everything_on_the_bus.append(message.data + json.dumps(message.headers).encode())

    listener = herd.bus.call(lambda js: js._nc.subscribe("tokenherd.>", cb=overhear))
    first = herd.ready(f"{ns}/app")
    # This puts the data in an annotation as well.
    secret = kube.get("Secret", f"{ns}/app-token") | {"stringData": {"theirs": "a-password-of-theirs"}}
    del secret["metadata"]["managedFields"]
    kube.kubectl("apply", "-f", "-", stdin=json.dumps(secret))
    herd.edit(f"{ns}/app", secret={"server": "https://k8s.example.com"})
    herd.token(f"{ns}/app")
    kube.delete("ServiceAccount", f"{ns}/app")
    second = herd.token(f"{ns}/app", other_than=first)
    herd.settle()
    last_span = herd.audit(ns)[-1]["traceparent"].split("-")[2]
    eventually(lambda: spans_in(collector).get(last_span, "   ")[2] in spans_in(collector), "the spans")
    herd.bus.call(lambda _: listener.drain())

    places = {
        "bus": b"".join(everything_on_the_bus),
        "logs": b"".join(service.log.read_bytes() for service in herd.services),
        "traces": b"".join(collector.bodies),
        "cluster": json.dumps([kube.get("ManagedToken", f"{ns}/app"), kube.list("Event", ns)]).encode(),
    }
    password = herd.nats.url.split(":")[2].split("@")[0]
    for text in (first, second, "a-password-of-theirs", password):
        forms = (text.encode()[-40:], base64.b64encode(text.encode())[-44:-4])
        assert not [place for place, content in places.items() if any(form in content for form in forms)]
    assert all(ns.encode() in content for content in places.values()), "each place was really read"


def test_an_owner_too_large_for_the_bus_works(herd, kube, ns):
    # Random, so that it does not compress below the bus's 1 MiB.
    def word():
        return secrets.token_urlsafe(187)

    rules = [RULES[0] | {"resourceNames": [word() for _ in range(22)]} for _ in range(256)]
    herd.ready(f"{ns}/large", rules=rules)

    assert kube.list("Role", ns)[0]["rules"] == rules
    assert herd.told(ns, "role.created")["truncated"] is True
    assert herd.bus.last("TOKENHERD_CHANGES", f"tokenherd.changes.object.local.managedtoken.{ns}.large")[
        "oversized"
    ]
    kube.delete("ManagedToken", f"{ns}/large")
    eventually(lambda: not kube.managed(ns), "everything to be removed")
