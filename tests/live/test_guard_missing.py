"""Without the guard nothing new is accepted, and what was accepted goes on."""

import pytest

from tests.support.faults import age_token
from tests.support.guard import (
    BINDING,
    POLICY,
    ROLE_ANNOTATION,
    install_guard,
    member,
    remove_binding,
    tenant_namespace,
)
from tests.support.herd import Herd, tokenherd
from tests.support.kube import claims, condition, versions
from tests.support.waiting import eventually

RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
EVERYTHING = [{"clusterRole": "cluster-admin", "clusterWide": True}]
FIRST, SECOND = "tokenherd-managedtoken", "tokenherd-managedtoken-bindings"


@pytest.fixture(scope="module")
def herd(kube):
    with Herd(kube, TOKENHERD_SOURCES="managedtoken,kubesphere") as running:
        try:
            running.start()
            yield running
        finally:
            install_guard(kube)


@pytest.fixture(autouse=True)
def begins_guarded(kube):
    install_guard(kube, wait=False)


def message(owner):
    return condition(owner)["message"]


def next_token(kube, secret, previous):
    return eventually(lambda: (now := kube.secret(secret).get("token")) != previous and now, "another token")


@pytest.mark.slow
def test_what_was_accepted_goes_on_and_takes_nothing_from_a_changed_spec(herd, kube):
    ns = tenant_namespace(kube)
    app, secret, editor = f"{ns}/app", f"{ns}/app-token", member(kube, ns, "edit")
    first = herd.ready(app, rules=RULES)
    kube.delete(BINDING, FIRST)
    remove_binding(kube, SECOND)
    herd.settle()
    before = versions(kube.managed(ns))
    grab = {
        "serviceAccount": {"name": "default", "namespace": "kube-system"},
        "rules": None,
        "bindings": EVERYTHING,
        "token": {"lifetime": "8760h", "audiences": ["vault"]},
        "secret": {"name": "mine", "server": "https://elsewhere.example.com"},
    }
    eventually(lambda: editor.patch("ManagedToken", app, {"spec": grab}) == "", "the unguarded write")
    owner = herd.wait_for(app, "GuardMissing")
    assert f"{BINDING} {FIRST} is missing" in message(owner)
    assert versions(kube.managed(ns)) == before
    assert "cannot patch" in editor.patch("ManagedToken", app, {"status": {"acceptedSpec": "{}"}}, "/status")

    # The journal is no part of it, so the renewal is made on an empty bus.
    herd.stop()
    age_token(kube, secret, 22 * 3600)
    herd.nats.wipe()
    herd.start()
    renewed = next_token(kube, secret, first)
    assert [claims(renewed)[name] for name in ("sub", "aud")] == [claims(first)[n] for n in ("sub", "aud")]
    assert claims(renewed)["exp"] - claims(renewed)["iat"] == 24 * 3600
    assert "elsewhere" not in kube.secret(secret)["kubeconfig"] and not kube.get("Secret", f"{ns}/mine")

    kube.delete("RoleBinding", f"{ns}/tokenherd:{ns}:app")
    kube.delete("ServiceAccount", app)
    healed = next_token(kube, secret, renewed)
    eventually(lambda: kube.allows(healed, "get", "pods", ns), "the grant to be repaired")
    assert not kube.allows(healed, "get", "secrets")

    assert (
        editor.patch("ManagedToken", app, {"metadata": {"annotations": {"tokenherd.io/revoke": "1"}}}) == ""
    )
    last = next_token(kube, secret, healed)
    eventually(lambda: not kube.accepts(healed), "the revocation")
    assert kube.accepts(last)

    herd.edit(app, disabled=True)
    herd.wait_for(app, "Disabled")
    assert not kube.accepts(last)

    kube.delete("ManagedToken", app)
    eventually(lambda: not kube.managed(ns), "its objects to go")


@pytest.mark.slow
def test_new_and_enabled_owners_wait_and_recover_when_the_guard_arrives(herd, kube, ns):
    new, paused, replaced, undone = (f"{ns}/{name}" for name in ("new", "paused", "replaced", "undone"))
    tokens = {where: herd.ready(where) for where in (paused, replaced, undone)}
    kube.delete(POLICY, SECOND)

    herd.declare(new)
    assert f"{POLICY} {SECOND} is missing" in message(herd.wait_for(new, "GuardMissing"))
    herd.told(new, "reconcile.failed", reason="GuardMissing")
    assert not kube.get("ServiceAccount", new) and not kube.get("Secret", f"{new}-token")

    herd.edit(paused, disabled=True)
    herd.wait_for(paused, "Disabled")
    herd.edit(paused, disabled=False)
    assert "without the guard" in message(herd.wait_for(paused, "Disabled"))

    herd.edit(undone, rules=RULES)
    herd.wait_for(undone, "GuardMissing")
    herd.edit(undone, rules=None)
    assert herd.token(undone) == tokens[undone]

    herd.stop("reconciler")
    account = kube.uid("ServiceAccount", replaced)
    kube.delete("ManagedToken", replaced)
    herd.declare(replaced)
    herd.start("reconciler")
    herd.wait_for(replaced, "GuardMissing")
    assert not kube.accepts(tokens[replaced]) and kube.uid("ServiceAccount", replaced) == account

    plan = tokenherd("plan", KUBECONFIG=kube.sandbox.kubeconfig)
    assert f"create ServiceAccount {new}" in plan.stdout and "GuardMissing for" not in plan.stdout
    assert herd.writes_since(herd.mark()) == []

    install_guard(kube, wait=False)
    for where in (new, paused, replaced):
        assert kube.accepts(herd.token(where))
    herd.told(new, "reconcile.recovered")


@pytest.mark.parametrize(
    ("kind", "change", "flaw"),
    [
        (BINDING, {"validationActions": ["Warn"]}, "does not deny"),
        (BINDING, {"policyName": SECOND}, "does not deny"),
        (BINDING, {"matchResources": {"namespaceSelector": {"matchLabels": {"a": "b"}}}}, "only some"),
        (POLICY, {"failurePolicy": "Ignore"}, "not the one of this version"),
        (POLICY, {"validations": [{"expression": "true"}]}, "not the one of this version"),
    ],
)
def test_a_weakened_guard_counts_as_missing(herd, kube, ns, kind, change, flaw):
    kube.patch(kind, FIRST, {"spec": change})
    try:
        herd.declare(f"{ns}/app")
        assert flaw in message(herd.wait_for(f"{ns}/app", "GuardMissing"))
    finally:
        kube.delete("ManagedToken", f"{ns}/app")
        kube.delete(kind, FIRST)


def test_a_guard_that_may_not_be_read_counts_as_missing(herd, kube, ns):
    (role,) = (
        role
        for role in kube.list("ClusterRole")
        if any(FIRST in rule.get("resourceNames", ()) for rule in role["rules"] or ())
    )
    name, token = role["metadata"]["name"], kube.mint("tokenherd/tokenherd-reconciler")
    kept = [rule for rule in role["rules"] if FIRST not in rule.get("resourceNames", ())]
    kube.patch("ClusterRole", name, {"rules": kept})
    try:
        path, bearer = kube.path(POLICY, name=FIRST), {"Authorization": f"Bearer {token}"}
        eventually(lambda: not kube.call("GET", path, allow=(403,), headers=bearer), "the right to go")
        herd.declare(f"{ns}/app")
        assert "may not read" in message(herd.wait_for(f"{ns}/app", "GuardMissing"))
    finally:
        kube.patch("ClusterRole", name, {"rules": role["rules"]})


def test_kubesphere_keeps_and_removes_bindings_but_makes_none(herd, kube, ns):
    def annotate(account, role):
        kube.patch(
            "ServiceAccount", f"{ns}/{account}", {"metadata": {"annotations": {ROLE_ANNOTATION: role}}}
        )

    def grants():
        return {(b["subjects"][0]["name"], b["roleRef"]["name"]) for b in kube.list("RoleBinding", ns)}

    for role in ("viewer", "admin"):
        kube.create("Role", f"{ns}/{role}")
    for account in ("changed", "removed"):
        kube.create("ServiceAccount", f"{ns}/{account}", {"annotations": {ROLE_ANNOTATION: "viewer"}})
    eventually(lambda: len(grants()) == 2, "the bindings")
    kube.delete(BINDING, "tokenherd-kubesphere")

    kube.create("ServiceAccount", f"{ns}/new", {"annotations": {ROLE_ANNOTATION: "admin"}})
    annotate("changed", "admin")
    annotate("removed", None)
    for account in ("new", "changed"):
        herd.told(f"{ns}/{account}", "reconcile.failed", reason="GuardMissing")
    herd.settle()
    assert grants() == {("changed", "viewer")}
    herd.ready(f"{ns}/another-source")

    install_guard(kube, wait=False)
    eventually(lambda: grants() == {("changed", "admin"), ("new", "admin")}, "the new bindings")


def test_no_guard_accepts_anyway_and_says_so(herd, kube, ns):
    kube.delete(BINDING, FIRST)
    herd.stop("reconciler")
    reconciler = herd.start("reconciler", TOKENHERD_NO_GUARD="true")
    try:
        assert kube.accepts(herd.ready(f"{ns}/app")) and reconciler.said("--no-guard")
    finally:
        herd.stop("reconciler")
        herd.start("reconciler")
