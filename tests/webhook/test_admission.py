"""The webhook on a real API server, with a watcher and a reconciler."""

import json
import threading
from contextlib import contextmanager

import pytest
import requests

from tests.support.guard import Author, allow, member, tenant_namespace
from tests.support.herd import Herd, tokenherd
from tests.support.kube import Kube, claims, condition
from tests.support.preflight import rule
from tests.support.waiting import eventually
from tests.support.webhook import Webhook
from tests.webhook.differential import World, compare
from tokenherd.model.kinds import AUTHOR, REVOKE, ROTATE
from tokenherd.webhook.endpoints import MAX_BODY

PODS, NODES = [rule("get list", "pods")], [rule("get list", "nodes")]
LIMITS = {"TOKENHERD_MAX_LIFETIME": "2d", "TOKENHERD_ALLOW_LEGACY_TOKENS": "false"}


@pytest.fixture(scope="module")
def herd(kube):
    with Herd(kube) as running:
        running.launch("watcher"), running.launch("reconciler")
        yield running


@pytest.fixture(scope="module")
def webhook(herd):
    with Webhook(herd, **LIMITS) as running:
        yield running


@pytest.fixture
def ns(kube, webhook):
    return tenant_namespace(kube)


@pytest.fixture
def admin(kube, ns):
    return member(kube, ns, "admin")


def annotations(**values):
    return {"metadata": {"annotations": values}}


def command(herd, *arguments):
    done = tokenherd(*arguments, KUBECONFIG=herd.kube.sandbox.kubeconfig, NATS_URL=herd.nats.url)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def author_of(data):
    return data.get("author", {}).get("username")


def test_a_namespaces_admin_grants_what_they_hold_and_is_told_what_they_lack(herd, kube, ns, admin):
    where, held = f"{ns}/app", {"rules": PODS, "bindings": [{"clusterRole": "edit"}]}
    assert admin.create("ManagedToken", where, spec=held) == ""
    assert kube.allows(herd.token(where), "list", "pods", ns)

    more = {"rules": PODS + NODES, "bindings": [{"role": "not-yet"}, {"clusterRole": "cluster-admin"}]}
    refusal = admin.patch("ManagedToken", where, {"spec": more})
    assert refusal == admin.create("ManagedToken", where, spec=more)
    roles = "roles.rbac.authorization.k8s.io"
    assert refusal.partition("denied the request: ")[2] == (
        f"spec.rules, in the namespace {ns}, grants what you do not hold: get, list on nodes. "
        f"To grant that anyway you need: escalate on {roles}; bind on {roles} named tokenherd:{ns}:app. "
        f"spec.bindings[0], in the namespace {ns}, names a role that does not exist, "
        f"so it needs: bind on {roles} named not-yet. "
        f"spec.bindings[1], in the namespace {ns}, grants what you do not hold: * on *.*; * on the URL *. "
        f"To grant that anyway you need: bind on cluster{roles} named cluster-admin."
    )


def test_the_policies_still_judge_all_that_is_no_grant(kube, ns, admin):
    def refusal(who, **spec):
        return who.create("ManagedToken", f"{ns}/app", dry_run=True, spec=spec)

    assert "reaches outside" in refusal(admin, bindings=[{"rules": PODS, "namespaces": [ns, "default"]}])
    assert "reaches outside" in refusal(admin, bindings=[{"rules": PODS, "namespaceSelector": {}}])
    assert "create on roles.rbac" in refusal(member(kube, ns, "edit"), rules=PODS)
    allow(kube, "writer", (ns, "create", "managedtokens.tokenherd.io"))
    assert "create secrets" in refusal(Author(kube, "writer"))


def test_a_right_that_was_taken_away_can_no_longer_be_granted(kube, ns, admin):
    def refusal():
        return admin.create("ManagedToken", f"{ns}/app", dry_run=True, spec={"rules": [rule("get", "nodes")]})

    allow(kube, admin.name, (ns, "get", "nodes"))
    assert refusal() == ""
    (bound,) = kube.list("RoleBinding", ns, f"user={admin.name}")
    kube.delete("RoleBinding", f"{ns}/{bound['metadata']['name']}")
    eventually(lambda: "get on nodes" in refusal(), "the refusal")


def test_it_agrees_with_the_api_server_on_a_sample(kube, webhook):
    world = World(kube, seed=0, authors=8, rule_sets=4)
    world.set_up()
    tally, disagreements = compare(world, webhook, 120, whole_chain_every=3)
    for number in range(len(world.rule_sets)):
        kube.delete("ManagedToken", f"{world.home}/m{number}")
    assert disagreements == []
    assert min(tally["all", True], tally["all", False]) >= 20


def test_a_request_past_a_limit_is_refused_with_its_name(ns, admin):
    def refusal(**token):
        return admin.create("ManagedToken", f"{ns}/app", dry_run=True, spec={"token": token})

    assert refusal(lifetime="48h", audiences=["vault"]) == ""
    assert "is 48h1s, which is past the limit TOKENHERD_MAX_LIFETIME=48h." in refusal(lifetime="48h1s")
    assert "TOKENHERD_ALLOW_LEGACY_TOKENS=false" in refusal(legacy=True)


def test_events_name_who_changed_the_spec_and_who_asked(herd, kube, ns, admin):
    where, editor = f"{ns}/app", member(kube, ns, "edit")
    assert admin.create("ManagedToken", where, spec={}) == ""
    first = herd.token(where)
    author = {"username": admin.name, "uid": "", "groups": ["system:authenticated"]}
    assert herd.told(where, "token.issued")["author"] == author

    # Neither a copy of that record, nor its removal, has any effect.
    record = kube.get("ManagedToken", where)["metadata"]["annotations"][AUTHOR]
    copied = {ROTATE: "1", f"{ROTATE}-author": record, AUTHOR: None}
    assert editor.patch("ManagedToken", where, annotations(**copied)) == ""
    assert author_of(herd.told(where, "token.issued", reason="RotationRequested")) == editor.name
    assert editor.create("ManagedToken", f"{ns}/copy", {"annotations": {AUTHOR: record}}, spec={}) == ""
    assert author_of(herd.told(f"{ns}/copy", "token.issued")) == editor.name

    herd.token(where, other_than=first)
    command(herd, "revoke", where, "--token-id", claims(first)["jti"], "--reason", "in a log\x1b[2J")
    revoked = herd.told(where, "token.revoked", tokenID=claims(first)["jti"])
    assert (author_of(revoked), revoked["requestReason"]) == ("admin", "in a log\x1b[2J")

    kube.delete("ServiceAccount", where)
    assert herd.told(where, "token.invalidated")["author"] == author
    shown = command(herd, "history", where)
    assert editor.name in shown and r'admin, reason: "in a log\x1b[2J"' in shown

    herd.told(where, "token.issued", reason="ServiceAccountReplaced")
    assert editor.patch("ManagedToken", where, {"spec": {"disabled": True}}) == ""
    assert author_of(herd.told(where, "token.revoked", reason="Disabled")) == editor.name

    kube.delete("ManagedToken", where)
    assert "author" not in herd.told(where, "secret.deleted")


def test_while_it_is_down_nothing_is_granted_and_all_can_be_taken_away(herd, kube, webhook, ns, admin):
    where, editor = f"{ns}/app", member(kube, ns, "edit")
    assert admin.create("ManagedToken", where, {"annotations": {REVOKE: "a"}}, spec={}) == ""
    token = herd.token(where)
    assert webhook.process.stop() == 0
    try:
        for refusal in (
            admin.create("ManagedToken", f"{ns}/new", spec={}),
            admin.patch("ManagedToken", where, {"spec": {"rules": PODS}}),
            editor.patch("ManagedToken", where, annotations(**{ROTATE: "1", f"{ROTATE}-author": "1: {}"})),
        ):
            assert "failed calling webhook" in refusal

        assert editor.patch("ManagedToken", where, annotations(**{REVOKE: "b"})) == ""
        revoked = herd.told(where, "token.revoked", tokenID=claims(token)["jti"])
        assert (author_of(revoked), revoked["fieldManager"]) == (None, "python-requests")
        token = herd.token(where, other_than=token)
        # The record that is left names the admin for this value.
        assert "failed calling webhook" in editor.patch("ManagedToken", where, annotations(**{REVOKE: "a"}))

        assert editor.patch("ManagedToken", where, {"spec": {"disabled": True}}) == ""
        assert author_of(herd.told(where, "token.revoked", reason="Disabled")) is None
        assert "failed calling webhook" in admin.patch("ManagedToken", where, {"spec": {"disabled": False}})
        kube.delete("ManagedToken", where)
        herd.told(where, "secret.deleted")
    finally:
        webhook.start()


def test_requests_are_bounded_and_nonsense_is_refused(webhook):
    def status(body):
        with requests.Session() as http:
            http.trust_env = False
            return http.post(f"{webhook.url}/validate", data=body, verify=str(webhook.ca_file)).status_code

    assert status(b" " * (MAX_BODY + 1)) == 413
    assert status(b" " * 2**20 for _ in range(8)) == 413
    assert [status(body) for body in (b"", b"{}", b"\xff", b"[" * 100_000)] == [400] * 4


@contextmanager
def trying_to_escalate(kube, ns, admin):
    """It never stops asking for what the admin does not hold."""
    tenant, answers, done = Author(Kube(kube.sandbox), admin.name), [], threading.Event()
    specs = [
        {"rules": NODES},
        {"bindings": [{"rules": NODES}]},
        {"bindings": [{"clusterRole": "cluster-admin"}]},
    ]

    def keep_trying():
        while not done.wait(0.005):
            answers.append(
                tenant.create("ManagedToken", f"{ns}/x", dry_run=True, spec=specs[len(answers) % 3])
            )

    thread = threading.Thread(target=keep_trying)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert len(answers) > 20 and "" not in answers


@pytest.mark.slow
def test_turning_it_off_and_on_leaves_no_gap_and_no_false_author(herd, kube, webhook, ns, admin):
    where, editor = f"{ns}/app", member(kube, ns, "edit")
    assert admin.create("ManagedToken", where, {"annotations": {ROTATE: "1"}}, spec={}) == ""
    herd.token(where)
    records = kube.get("ManagedToken", where)["metadata"]["annotations"]
    forged = {AUTHOR: records[AUTHOR].replace("1: ", "2: ", 1)}

    with trying_to_escalate(kube, ns, admin):
        webhook.turn_off()
        assert "escalate" in admin.create("ManagedToken", f"{ns}/new", dry_run=True, spec={"rules": PODS})
        herd.stop("reconciler")  # So that it first sees these with the webhook on again.
        assert editor.create("ManagedToken", f"{ns}/copy", {"annotations": records}, spec={}) == ""
        edit = annotations(**forged) | {"spec": {"token": {"lifetime": "1h"}}}
        assert editor.patch("ManagedToken", where, edit) == ""
        webhook.turn_on()
    assert editor.patch("ManagedToken", where, annotations(**{f"{REVOKE}-reason": "a later write"})) == ""
    herd.start("reconciler")

    for data in (
        herd.told(f"{ns}/copy", "token.issued"),
        herd.told(where, "token.issued", reason="SpecChanged"),
    ):
        assert (author_of(data), data["fieldManager"]) == (None, "python-requests")
    assert "author" not in herd.wait_for(where, "Delivered")["status"]


@pytest.mark.slow
def test_a_weakened_or_missing_webhook_is_reported_and_opens_nothing(herd, kube, webhook, ns, admin):
    where, weak = f"{ns}/app", [{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}]
    assert admin.create("ManagedToken", where, spec={}) == ""
    herd.token(where)

    def refusal():
        return admin.create("ManagedToken", f"{ns}/new", dry_run=True, spec={"rules": PODS})

    with trying_to_escalate(kube, ns, admin):
        headers = {"Content-Type": "application/json-patch+json"}
        kube.call("PATCH", webhook.configuration(), data=json.dumps(weak), headers=headers)
        eventually(lambda: "escalate" in refusal(), "the policies to ask for themselves")
        herd.declare(f"{ns}/meanwhile")
        message = condition(herd.wait_for(f"{ns}/meanwhile", "GuardMissing"))["message"]
        assert "ValidatingWebhookConfiguration tokenherd is narrowed, fails open" in message

        kube.call("DELETE", webhook.configuration())
        eventually(lambda: "no params found" in refusal(), "the policies to refuse everything")
        eventually(
            lambda: "is missing" in condition(kube.get("ManagedToken", f"{ns}/meanwhile"))["message"], "it"
        )
        webhook.turn_on()

    assert "author" not in herd.wait_for(f"{ns}/meanwhile", "Delivered")["status"]
    kube.delete("ServiceAccount", where)
    assert author_of(herd.told(where, "token.invalidated")) == admin.name  # It was verified before.


@pytest.mark.slow
def test_an_object_past_a_new_limit_is_reported_and_keeps_its_token(herd, kube, webhook, ns):
    where = f"{ns}/app"
    token = herd.ready(where)
    herd.settle()
    herd.stop("reconciler")
    herd.start("reconciler", TOKENHERD_MAX_LIFETIME="8h")

    assert (
        "TOKENHERD_MAX_LIFETIME=8h" in herd.told(where, "reconcile.failed", reason="LimitExceeded")["message"]
    )
    eventually(lambda: condition(kube.get("ManagedToken", where), "LimitExceeded"), "the condition")
    shown = tokenherd("status", "-n", ns, KUBECONFIG=kube.sandbox.kubeconfig, NATS_URL=herd.nats.url).stdout
    assert "Degraded" in shown and "TOKENHERD_MAX_LIFETIME=8h" in shown
    assert herd.token(where) == token and kube.accepts(token)

    herd.stop("reconciler")
    herd.start("reconciler")
    eventually(lambda: not condition(kube.get("ManagedToken", where), "LimitExceeded"), "its removal")


@pytest.mark.slow
def test_while_it_cannot_watch_rbac_it_is_not_ready_and_refuses_grants(herd, webhook, ns, admin):
    webhook.process.stop()
    webhook.start(
        wait=False, KUBECONFIG=herd.kubeconfig("reconciler")
    )  # That account may list, but not watch.
    try:
        webhook.process.wait_to_say("waiting for the list of rolebindings")
        assert webhook.process.fetch("/readyz").status_code == 503
        assert "could not be read: it took too long" in admin.create(
            "ManagedToken", f"{ns}/app", dry_run=True, spec={"rules": PODS}
        )
    finally:
        webhook.process.stop()
        webhook.start()
