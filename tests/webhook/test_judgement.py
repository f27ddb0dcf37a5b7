"""The parts of the webhook that do no I/O."""

import anyio
import msgspec
import pytest
import yaml

from tests.support.herd import tokenherd
from tests.support.preflight import binding, role, rule
from tests.support.webhook import review_of, user
from tokenherd.cli.crds import webhook_set_up
from tokenherd.cli.services.limits import parse_limits
from tokenherd.kube.managed_fields import field_managers
from tokenherd.manifests.admission import guard_for
from tokenherd.model.api.authors import authorship_in, reason_in
from tokenherd.model.api.managedtoken import Spec
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.types import Author
from tokenherd.model.kinds import AUTHOR, RBAC_GROUP, REVOKE
from tokenherd.model.permissions import Subject
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.settings import Settings
from tokenherd.preflight.rbac.objects import Rbac
from tokenherd.sandbox.certificates import Authority
from tokenherd.webhook.admission import Admission
from tokenherd.webhook.authorship import MAX_GROUPS_TEXT, has_true_authors, with_authors
from tokenherd.webhook.grants import Comparison, grants_in
from tokenherd.webhook.review import Request, Review

RBAC = Rbac.of(
    [
        role("all", rule("*", "*")),
        role("hidden", rule("get", "reports", ["example.com"])),
        binding("all", "all", user("ann"), namespace="ci"),
    ]
)


def refusals(may=("create",), **spec):
    grants = grants_in(msgspec.convert(spec, Spec), Ref(LOCAL, "ManagedToken", "ci", "app"), "default")
    comparison = Comparison(grants, Subject("ann", ()), RBAC)
    return " ".join(comparison.refusals({asked for asked in comparison.questions if asked.verb in may}))


def test_a_spec_too_large_to_compare_needs_escalate_and_bind():
    words = " ".join(f"w{number}" for number in range(1000))
    billion = [rule(words, words, names=words.split())]
    assert "past what can be compared" in refusals(rules=billion)
    assert refusals(may=("create", "escalate", "bind"), rules=billion) == ""


def test_a_long_refusal_is_cut_and_names_each_namespace_once():
    many = [rule("get", " ".join(f"r{number}" for number in range(900)))]
    refusal = refusals(bindings=[{"rules": many, "namespaces": ["ci", "a", "b"]}])
    assert refusal.startswith(
        "spec.bindings[0], in the namespaces a, b, grants what you do not hold: get on r0;"
    )
    assert "; and more." in refusal and len(refusal) < 1000


def test_a_roles_rules_are_told_only_to_those_who_may_create_bindings():
    assert "reports" in refusals(bindings=[{"clusterRole": "hidden"}])
    assert refusals(may=(), bindings=[{"clusterRole": "hidden"}]).endswith(f"on rolebindings.{RBAC_GROUP}.")


def test_another_clusters_grants_are_left_to_use():
    assert refusals(may=(), cluster="edge", bindings=[{"clusterRole": "hidden"}]) == ""


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"aggregates": []}, "does not know spec.aggregates"),
        ({"bindings": [{"rules": [rule("get", "pods") | {"more": 1}]}]}, "spec.bindings[0].rules[0].more"),
        ({"rules": 3}, "The spec is not valid"),
    ],
)
def test_a_spec_that_is_not_understood_is_refused(spec, cause):
    request = msgspec.json.decode(review_of("ann", (), "ci/app", spec), type=Review).request
    assert cause in anyio.run(Admission(Settings(), None, None).refusal_of, request)


def write(who, spec, annotations, old=None, groups=()):
    def written(spec, annotations):
        return {
            "kind": "ManagedToken",
            "metadata": {"generation": 4, "annotations": annotations},
            "spec": spec,
        }

    request = {"uid": "", "namespace": "ci", "userInfo": {"username": who, "groups": groups}}
    objects = {"object": written(spec, annotations), "oldObject": old and written(*old)}
    return msgspec.convert(request | objects, Request)


@pytest.mark.parametrize(
    ("old", "new", "asks"),
    [
        ({}, {"disabled": True}, False),
        ({"disabled": False}, {}, False),
        ({"disabled": True}, {"disabled": True}, False),
        ({"disabled": True}, {}, True),
        ({"disabled": True}, {"disabled": False}, True),
        ({}, {"disabled": True, "cluster": "edge"}, True),
        ({"cluster": "edge"}, {"disabled": True}, True),
    ],
)
def test_only_disabling_asks_for_nothing(old, new, asks):
    assert write("ann", new, {}, (old, {})).asks_for_something == asks


def test_only_the_writers_own_record_is_true():
    old, new = ({}, {}), {"cluster": "edge"}
    anns = with_authors(write("ann", new, {}, old), "v")
    assert authorship_in(anns, "spec", "5").author == Author("ann")
    assert has_true_authors(write("ann", new, anns, old))
    assert not has_true_authors(write("bob", new, anns, old))
    assert not has_true_authors(write("ann", new, anns, old, groups=["more"]))
    assert not has_true_authors(write("ann", new, {}, old))
    assert not has_true_authors(write("ann", {}, anns, old))  # It would be for whoever next disables it.


def test_a_reason_is_about_one_request_and_is_its_authors_own():
    anns = with_authors(write("ann", {}, {REVOKE: "1", f"{REVOKE}-reason": "1: leaked"}, ({}, {})), "v")
    assert (reason_in(anns, REVOKE), reason_in(anns | {REVOKE: "2"}, REVOKE)) == ("leaked", "")
    edited = anns | {f"{REVOKE}-reason": "1: for fun"}
    assert authorship_in(edited, REVOKE, "1") is None
    assert authorship_in(
        with_authors(write("bob", {}, edited, ({}, anns)), "v"), REVOKE, "1"
    ).author == Author("bob")


def test_a_stored_record_keeps_opening():
    stored = '3: {"v":1,"author":{"username":"ann","uid":"7","groups":["dev"]},"webhook":"u/1"}'
    assert authorship_in({AUTHOR: stored}, "spec", "3").author == Author("ann", "7", ("dev",))


def test_neither_many_groups_nor_full_annotations_keep_anyone_from_disabling():
    full = {"padding": "x" * (256 * 1024 - 20)}
    assert with_authors(write("ann", {"disabled": True}, full, ({}, full)), "v") == full
    recorded = with_authors(write("ann", {}, {}, groups=["g" * 64] * 900), "v")
    assert len(authorship_in(recorded, "spec", "1").author.groups) == MAX_GROUPS_TEXT // 64


def test_the_hint_is_the_last_client_to_write_each_part():
    def entry(manager, second, **fields):
        return {"manager": manager, "time": f"2027-01-01T00:00:0{second}Z", "fieldsV1": fields}

    entries = [
        entry("flux", 1, **{"f:spec": {".": {}, "f:rules": {}}}),
        entry("cli", 3, **{"f:metadata": {"f:annotations": {f"f:{REVOKE}": {}}}}),
        entry("kubectl-edit", 2, **{"f:spec": {"f:token": {}}}),
        entry("tokenherd", 4, **{"f:status": {}}),
    ]
    assert field_managers(msgspec.json.encode(entries)) == {"spec": "kubectl-edit", REVOKE: "cli"}
    assert field_managers(b"") == field_managers(b'[{"fieldsV1": {"f:spec": 1}}]') == {}


@pytest.mark.parametrize(
    ("spec", "past"),
    [
        ({"token": {"lifetime": "8h"}, "expiresAt": "2030-01-01T00:00:00Z"}, []),
        ({}, ["MAX_LIFETIME", "ALLOW_NO_END_DATE"]),
        (
            {"token": {"lifetime": "1h", "legacy": True, "audiences": ["vault"]}},
            ["ALLOW_LEGACY_TOKENS", "ALLOW_OTHER_AUDIENCES", "ALLOW_NO_END_DATE"],
        ),
    ],
)
def test_limits(spec, past):
    limits, spec = parse_limits(" 8h\n", False, False, False, ["platform, hub"]), msgspec.convert(spec, Spec)
    assert list(limits.exceeded_by(spec, "ci")) == [f"TOKENHERD_{name}" for name in past]
    assert limits.exceeded_by(spec, "hub") == Settings().limits.exceeded_by(spec, "ci") == {}


@pytest.mark.parametrize(("typed", "seconds"), [("7d", "168h"), ("100d1s", "8640001s"), ("1d30m", "88200s")])
def test_a_limit_in_days_is_exact(typed, seconds):
    assert parse_limits(typed, True, True, True, None).max_lifetime == seconds


@pytest.mark.parametrize("typed", ["8", "5m", "a day", "-1h", "9000h"])
def test_a_limit_that_is_no_lifetime_is_named(typed):
    with pytest.raises(TokenherdError, match="--max-lifetime"):
        parse_limits(typed, True, True, True, None)


@pytest.mark.parametrize("url", ["", "hooks:9443", "http://a", "https://a:b@c", "https://a?b", "https://a:x"])
def test_a_url_that_the_api_server_would_refuse_is_named(url, tmp_path):
    with pytest.raises(TokenherdError, match="--webhook-url must be"):
        webhook_set_up(url, tmp_path / "ca.crt", False)


def test_the_set_up_has_no_key_and_replaces_each_plain_policy(tmp_path):
    authority = Authority()
    (tmp_path / "ca.pem").write_text(authority.pem + authority.issue_for_server()[1])
    printed = tokenherd("crds", "--webhook-url=https://a/b/", "--webhook-ca", tmp_path / "ca.pem").stdout
    documents = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(printed)}

    reached = documents["ValidatingWebhookConfiguration", "tokenherd"]["webhooks"][0]["clientConfig"]
    assert reached["url"] == "https://a/b/validate"
    assert msgspec.convert(reached["caBundle"], bytes).decode() == authority.pem
    assert {
        (each["kind"], each["metadata"]["name"]) for each in guard_for(["managedtoken"])
    } <= documents.keys()
