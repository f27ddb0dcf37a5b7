"""Which permissions a request needed. tests/live/test_usage.py replays them on a real server."""

import pytest

from tests.support.audit_logs import event, parsed, received
from tokenherd.model.errors import TokenherdError
from tokenherd.model.permissions import Permission, Subject
from tokenherd.preflight.report.text import spelled
from tokenherd.usage.trim import Needs, as_spec

SELF = "system:serviceaccount:ci:deployer"
GET = "get configmaps named settings in ci"


def pods(namespace="a", **more):
    return {"resource": "pods", "namespace": namespace, **more}


def needs(*events, **options):
    found = Needs(Subject.of_account("ci", "deployer"), **options)
    found.add(parsed(events))
    return found


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([event(code=404)], [GET]),
        ([event(code=403), received(event()), event(account="ci:other")], []),
        ([event(code=403, annotations={"authorization.k8s.io/decision": "allow"})], [GET]),
        ([event() | {"annotations": None}], [GET]),
        ([event(code=429) | {"annotations": None}], []),
        ([event(verb="list", ref=pods(each)) for each in "ab"], ["list pods in a", "list pods in b"]),
        ([event(verb="list", ref=pods(each, name=each)) for each in ("a", "")], ["list pods cluster-wide"]),
        ([event(verb="create", ref=pods(name="p"))], ["create pods in a"]),
        (
            [event(verb="create", ref=pods(resource="nodes"), requestURI="/api/v1/nodes")],
            ["create nodes cluster-wide"],
        ),
        ([event(verb="create", ref=pods(name="p", subresource="exec"))], ["create pods/exec named p in a"]),
        (
            [event(verb="patch", ref=pods(name="p"), code=201)],
            [f"{v} pods named p in a" for v in ("create", "patch")],
        ),
        (
            [event(objectRef=None, requestURI=each) for each in ("/apis/apps", "/metrics?x")],
            ["get /metrics cluster-wide"],
        ),
        ([event(verb="list", ref={"resource": "*"}, code=404), event(objectRef=None, requestURI="/*")], []),
        ([event(account="alice", impersonatedUser={"username": SELF})], [GET]),
        (
            [event(impersonatedUser={"username": "bob", "groups": ["ops", "system:authenticated"]})],
            ["impersonate groups named ops cluster-wide", "impersonate users named bob cluster-wide"],
        ),
    ],
)
def test_what_requests_needed(events, expected):
    assert list(map(spelled, needs(*events).permissions())) == expected


def test_many_names_are_kept_with_a_warning_unless_any_name_will_do():
    events = [event(ref=pods(name=f"web-{number}")) for number in range(20)]

    assert len(needs(*events).permissions()) == 20
    assert "--any-name" in list(needs(*events).warnings())[-1]
    assert list(map(spelled, needs(*events, any_name=True).permissions())) == ["get pods in a"]


def test_a_short_window_is_warned_of_and_bind_and_escalate_always():
    short, long = (list(needs(event(0), event(days * 86400)).warnings()) for days in (3, 40))

    assert "short: 3 days" in short[0]
    assert [each[:17] for each in long] == ["bind and escalate"]


def test_namespaces_with_the_same_rules_share_a_binding_and_too_many_bindings_are_refused():
    same = [Permission(namespace, "", "pods", "", "list") for namespace in ("a", "b", "ci")]
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]

    assert as_spec(same, "ci") == {
        "spec": {"rules": rules, "bindings": [{"namespaces": ["a", "b"], "rules": rules}]}
    }
    with pytest.raises(TokenherdError, match="12 bindings"):
        as_spec([Permission(name, "", "pods", name, "get") for name in "abcdefghijklm"], "ci")
