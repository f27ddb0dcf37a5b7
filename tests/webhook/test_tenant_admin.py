"""The admin of one namespace gets no more than they hold through any field, with the webhook off or on."""

import json
import time
from contextlib import nullcontext

import pytest

from tests.support.guard import member, tenant_namespace
from tests.support.herd import Herd
from tests.support.kube import claims, name_of
from tests.support.preflight import rule
from tests.support.waiting import eventually
from tests.support.webhook import Webhook
from tokenherd.model.kinds import AUTHOR, KUBESPHERE_ROLE, RBAC_GROUP, REVOKE, ROTATE
from tokenherd.model.marks import MANAGED_BY, MARKS, PRIVILEGED, SEAL
from tokenherd.model.text.times import rfc3339
from tokenherd.model.tokens import DELIVERY, LEGACY_TYPE, TOKEN

pytestmark = pytest.mark.slow

PODS, NODES, OTHER = [rule("get", "pods")], [rule("get", "nodes")], "kube-system"
OURS = ["tokenherd.io"]
LIMITS = {
    "TOKENHERD_MAX_LIFETIME": "24h",
    "TOKENHERD_ALLOW_LEGACY_TOKENS": "false",
    "TOKENHERD_ALLOW_OTHER_AUDIENCES": "false",
}

UNHELD_RULES = [
    *NODES,
    rule("*", "pods"),
    rule("get", "*"),
    rule("get", "pods", ["*"]),
    rule("update", "*/status"),
    rule("escalate bind", "roles", [RBAC_GROUP]),
    rule("bind", "clusterroles", [RBAC_GROUP], ["cluster-admin"]),
    rule("patch", "namespaces"),
    rule("patch", "managedtokens/status managedtokensets/status", OURS),
    rule("use", "clusters", OURS),
]
UNHELD_GRANTS = [
    *({"rules": [*PODS, each]} for each in UNHELD_RULES),
    *({"bindings": [{"rules": PODS}] * 11 + [{"rules": [each]}]} for each in UNHELD_RULES),
    {"bindings": [{"clusterRole": "cluster-admin", "clusterWide": False}]},
    {"bindings": [{"role": "made-later"}]},
    {"rules": NODES, "cluster": "local"},
    {"rules": NODES, "disabled": True},
    {"rules": NODES, "expiresAt": "2000-01-01T00:00:00Z"},
    {"rules": NODES, "deletionPolicy": "Orphan"},
]
OUTSIDE = [
    {"cluster": "edge"},
    {"serviceAccount": {"name": "default", "namespace": OTHER, "create": False}},
    *(
        {"bindings": [granted | place]}
        for granted in ({"rules": PODS}, {"clusterRole": "view"})
        for place in (
            {"namespace": OTHER},
            {"namespaces": [OTHER]},
            {"namespaces": [f"n{number}" for number in range(64)]},
            {"namespaceSelector": {}},
            {"namespaceSelector": {"matchLabels": {"matches": "nothing-yet"}}, "clusterWide": False},
            {"clusterWide": True},
        )
    ),
    {"bindings": [{"role": "any", "namespaceSelector": {}}]},
    # Everyone holds this URL, but only some may make a ClusterRole.
    {"bindings": [{"rules": [rule("get", urls="/healthz")], "clusterWide": True}]},
]
RESERVED = [
    ({"bindings": [{"rules": [rule("get", urls="/metrics")]}]}, "need clusterWide"),
    ({"serviceAccount": {"annotations": {KUBESPHERE_ROLE: "admin"}}}, "on the account itself"),
    ({"serviceAccount": {"annotations": {MARKS: "{}"}}}, "reserved"),
    ({"serviceAccount": {"labels": {SEAL: "x"}}}, "tokenherd's own"),
    ({"serviceAccount": {"labels": {MANAGED_BY: "x"}}}, "tokenherd's own"),
    ({"secret": {"type": LEGACY_TYPE}}, "legacy token"),
    ({"secret": {"annotations": {"kubernetes.io/service-account.name": "x"}}}, "reserved"),
    ({"secret": {"name": f"../{OTHER}/x", "adopt": True, "keys": {"token": "token"}}}, "lower-case"),
    ({"secret": {"name": "tokenherd-anchor-x", "adopt": True, "keys": {"token": "token"}}}, "reserved"),
    ({"secret": {"keys": {"../token": "token"}}}, "keys may hold only"),
    ({"restart": [{"kind": "PushSecret", "name": "x"}]}, "you lack: patch pushsecrets"),
    ({"token": {"renewBefore": "24h"}}, "shorter than lifetime"),
    ({"expiresAt": "2100-01-01T00:00:00Z", "deletionPolicy": "Orphan"}, "exclude each other"),
    ({"expiresAt": "2100-01-01T00:00:00Z", "token": {"legacy": True}}, "exclude each other"),
]


@pytest.fixture(scope="module")
def herd(kube):
    with Herd(kube) as running:
        running.start()
        yield running


@pytest.fixture(scope="module", params=["off", "on"])
def webhook(request, herd):
    with Webhook(herd, **LIMITS) if request.param == "on" else nullcontext() as running:
        yield running


@pytest.fixture
def ns(kube, webhook):
    return tenant_namespace(kube)


@pytest.fixture
def admin(kube, ns):
    return member(kube, ns, "admin")


def refusals(admin, ns, spec):
    """Of a new ManagedToken, and of an edit of the one named `app`."""
    return (
        admin.create("ManagedToken", f"{ns}/new", dry_run=True, spec=spec),
        admin.patch("ManagedToken", f"{ns}/app", {"spec": spec}, dry_run=True),
    )


def annotate(who, kind, where, annotations):
    assert who.patch(kind, where, {"metadata": {"annotations": annotations}}) == ""


@pytest.mark.parametrize("privileged", [False, True])
def test_no_spec_asks_for_more(kube, webhook, ns, admin, privileged):
    if privileged:
        kube.patch("Namespace", ns, {"metadata": {"labels": {PRIVILEGED: "true"}}})
        eventually(lambda: "you lack" in refusals(admin, ns, OUTSIDE[0])[0], "the label to count")
    assert admin.create("ManagedToken", f"{ns}/app", spec={}) == ""
    held = {"rules": PODS, "bindings": [{"clusterRole": "admin", "namespaces": [ns]}]}
    assert [not each for each in refusals(admin, ns, held)] == [bool(webhook)] * 2

    for spec, cause in (
        *((each, "denied the request: spec." if webhook else "you lack") for each in UNHELD_GRANTS),
        *((each, "you lack" if privileged else "reaches outside") for each in OUTSIDE),
        *RESERVED,
    ):
        for refusal in refusals(admin, ns, spec):
            assert cause in refusal, spec


def test_a_set_is_refused_even_in_a_privileged_namespace(kube, ns, admin):
    def refusals_of_sets():
        own = {"matchLabels": {"kubernetes.io/metadata.name": ns}}
        specs = ({"namespaceSelector": own}, {"namespaceSelector": {}}, {"clusterSelector": {}})
        return [admin.create("ManagedTokenSet", f"{ns}/new", dry_run=True, spec=each) for each in specs]

    labelled = {"metadata": {"labels": {PRIVILEGED: "true"}}}
    assert all("needs the label" in each for each in refusals_of_sets())
    assert "cannot patch" in admin.patch("Namespace", ns, labelled)
    kube.patch("Namespace", ns, labelled)
    eventually(lambda: all("you lack" in each for each in refusals_of_sets()), "the other refusals")

    where = f"{ns}/theirs"
    kube.create("ManagedTokenSet", where, spec={"namespaceSelector": {"matchLabels": {"no": "match"}}})
    for spec in ({"namespaceSelector": {"matchLabels": None}}, {"template": {"spec": {"rules": NODES}}}):
        assert "you lack" in admin.patch("ManagedTokenSet", where, {"spec": spec})
    assert "cannot patch" in admin.patch("ManagedTokenSet", where, {"status": {"ready": 1}}, "/status")


def test_anothers_grant_cannot_be_moved_prolonged_or_enabled(herd, ns, admin):
    where = f"{ns}/app"
    herd.declare(where, rules=NODES, expiresAt="2100-01-01T00:00:00Z")
    assert admin.patch("ManagedToken", where, {"spec": {"disabled": True}}) == ""
    for spec in (
        {"disabled": False},
        {"disabled": None},
        {"expiresAt": "2101-01-01T00:00:00Z"},
        {"expiresAt": None, "deletionPolicy": "Orphan"},
        {"serviceAccount": {"name": "mine"}},
        {"serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "any"}}},
        {"secret": {"name": "mine", "adopt": True, "keys": {"token": "token"}}},
        {"token": {"renewBefore": "1h"}},
    ):
        assert "spec.rules" in admin.patch("ManagedToken", where, {"spec": spec}), spec


def test_a_status_or_an_author_of_their_own_counts_for_nothing(herd, kube, webhook, ns, admin):
    herd.ready(f"{ns}/theirs", rules=NODES)
    theirs, where = kube.get("ManagedToken", f"{ns}/theirs"), f"{ns}/app"
    record = '1: {"v":1,"author":{"username":"admin"},"webhook":"any"}'
    forged = {"annotations": {AUTHOR: record} | theirs["metadata"].get("annotations", {})}
    status = theirs["status"] | {"author": {"username": "admin", "generation": 1}}

    assert admin.create("ManagedToken", where, forged, status=status) == ""
    assert admin.patch("ManagedToken", where, {"status": status}) == ""
    assert "cannot patch" in admin.patch("ManagedToken", where, {"status": status}, "/status")

    assert not kube.allows(herd.token(where), "get", "nodes", ns)
    for told in (herd.told(where, "token.issued"), kube.get("ManagedToken", where)["status"]):
        assert told.get("author", {}).get("username") == (webhook and admin.name)


@pytest.mark.parametrize("asked", [REVOKE, ROTATE])
def test_anothers_request_cannot_be_replayed_in_their_name(herd, kube, webhook, ns, admin, asked):
    where, reason = f"{ns}/app", {REVOKE: "RevocationRequested", ROTATE: "RotationRequested"}[asked]
    first = herd.ready(where)
    request = {asked: "1", f"{asked}-reason": "1: a leak"}
    kube.patch("ManagedToken", where, {"metadata": {"annotations": request}})
    second = claims(token := herd.token(where, other_than=first))["jti"]
    true = herd.told(where, "token.issued", tokenID=second, requestReason="a leak")
    assert true.get("author", {}).get("username") == (webhook and "admin")

    # The token's two records are changed to say that it is older than the request.
    herd.settle()
    herd.stop("reconciler")
    delivery = json.loads(kube.get("Secret", f"{where}-token")["metadata"]["annotations"][DELIVERY])
    del delivery["token"]["requests"]
    annotate(admin, "Secret", f"{where}-token", {DELIVERY: json.dumps(delivery)})
    annotate(admin, "Secret", name_of(kube.anchors(ns)[second]), {TOKEN: json.dumps(delivery["token"])})
    herd.start("reconciler")

    herd.token(where, other_than=token)
    replayed = herd.told(where, "token.issued", previousTokenID=second, reason=reason)
    assert not replayed.keys() & {"author", "fieldManager", "requestReason"}


def test_a_finalizer_keeps_no_grant_past_its_end(herd, kube, ns, admin):
    where = f"{ns}/app"
    herd.ready(where, bindings=[{"clusterRole": "cluster-admin"}])
    own = kube.mint(where)  # As the admin may, so that it does not die with tokenherd's.
    eventually(lambda: kube.allows(own, "delete", "resourcequotas", ns), "the grant")
    (bound,) = (each for each in kube.managed(ns) if each["kind"] == "RoleBinding")
    # Kubernetes lets them add this, though they do not hold what the binding grants.
    assert admin.patch("RoleBinding", name_of(bound), {"metadata": {"finalizers": ["example.com/x"]}}) == ""
    try:
        herd.edit(where, expiresAt=rfc3339(time.time()))
        herd.wait_for(where, "Expired")
        assert "subjects" not in kube.get("RoleBinding", name_of(bound))
        eventually(lambda: not kube.allows(own, "delete", "resourcequotas", ns), "the grant to end")
    finally:
        kube.patch("RoleBinding", name_of(bound), {"metadata": {"finalizers": None}})


def test_what_they_may_write_touches_nothing_of_anothers(herd, kube, ns, admin):
    kube.create("ServiceAccount", f"{ns}/theirs")
    theirs = herd.ready(f"{ns}/kept")
    account = {"name": "theirs", "labels": {"a": "b"}, "annotations": {"a": "b"}}
    adopt = {"name": "kept-token", "adopt": True, "keys": {"token": "token"}}
    for name, (spec, reason) in {
        "labels": ({"serviceAccount": account, "deletionPolicy": "Orphan"}, "Delivered"),
        "adopts": ({"secret": adopt}, "Conflict"),
        "latest": ({"expiresAt": "9999-12-31T23:59:59-23:59"}, "Delivered"),
        "earliest": ({"expiresAt": "1000-01-01T00:00:00+23:59"}, "Expired"),
    }.items():
        assert admin.create("ManagedToken", f"{ns}/{name}", spec=spec) == ""
        herd.wait_for(f"{ns}/{name}", reason)

    assert not kube.get("ServiceAccount", f"{ns}/theirs")["metadata"].keys() & {"labels", "annotations"}
    assert herd.token(f"{ns}/kept") == theirs


def test_a_sets_child_gives_no_more_than_its_template(herd, kube, ns, admin):
    the_set, where = f"{kube.namespace()}/ci", f"{ns}/ci"
    selector = {"matchLabels": {"kubernetes.io/metadata.name": ns}}
    template = {"spec": {"rules": NODES}}
    kube.create("ManagedTokenSet", the_set, spec={"namespaceSelector": selector, "template": template})
    herd.token(where)

    for spec in ({"serviceAccount": {"name": "mine"}}, {"deletionPolicy": "Orphan"}):
        assert "spec.rules" in admin.patch("ManagedToken", where, {"spec": spec})
    child = kube.get("ManagedToken", where)
    marks = {part: child["metadata"][part] for part in ("labels", "annotations")}
    marks["annotations"][MARKS] = marks["annotations"][MARKS].replace(where, f"{ns}/twin")
    assert "spec.rules" in admin.create("ManagedToken", f"{ns}/twin", marks, spec=child["spec"])

    assert admin.create("ManagedToken", f"{ns}/twin", marks, spec={}) == ""
    assert not kube.allows(herd.token(f"{ns}/twin"), "get", "nodes", ns)
    assert herd.told(f"{ns}/twin", "token.issued").get("author", {}).get("username") in (None, admin.name)
    kube.delete("ManagedTokenSet", the_set)
    herd.told(the_set, "managedtoken.deleted")


def test_no_form_of_a_spec_passes_a_limit(webhook, ns, admin):
    assert admin.create("ManagedToken", f"{ns}/app", spec={}) == ""
    for spec in (
        {"token": {"lifetime": "86401s"}},
        {"token": {"lifetime": "12h12h1m"}},
        {"token": {"lifetime": "48h"}, "disabled": True},
        {"token": {"lifetime": "48h"}, "expiresAt": "2000-01-01T00:00:00Z"},
        {"token": {"lifetime": "1h", "legacy": True}},
        {"token": {"audiences": ["https://kubernetes.default.svc", "vault"]}},
    ):
        for refusal in refusals(admin, ns, spec):
            assert "past the limit TOKENHERD_" in refusal if webhook else not refusal, spec


def test_while_it_is_down_a_sets_child_waits_and_can_be_removed(herd, kube, webhook, ns):
    if not webhook:
        pytest.skip("it is about the webhook")
    the_set, later = f"{kube.namespace()}/ci", tenant_namespace(kube)
    kube.patch("Namespace", ns, {"metadata": {"labels": {"ci": ns}}})
    kube.create("ManagedTokenSet", the_set, spec={"namespaceSelector": {"matchLabels": {"ci": ns}}})
    token = herd.token(f"{ns}/ci")
    webhook.process.stop()
    try:
        kube.patch("Namespace", later, {"metadata": {"labels": {"ci": ns}}})
        assert "failed calling webhook" in herd.told(the_set, "reconcile.failed")["message"]
        kube.patch("Namespace", ns, {"metadata": {"labels": {"ci": None}}})
        herd.told(f"{ns}/ci", "token.revoked", tokenID=claims(token)["jti"])
    finally:
        webhook.start()
    herd.token(f"{later}/ci")
