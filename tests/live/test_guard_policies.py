"""The API server lets an author ask only for what they could do directly. No service runs here."""

import re

import pytest

from tests.support.guard import ROLE_ANNOTATION, author, member, tenant_namespace
from tests.support.herd import ROOT
from tests.support.waiting import eventually

TOKENS, RBAC = "managedtokens.tokenherd.io", ".rbac.authorization.k8s.io"
RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


def for_account(namespace, name="app"):
    return [
        (namespace, "create", "serviceaccounts/token", name),
        (namespace, "create", "serviceaccounts"),
        (namespace, "create", "secrets"),
    ]


def needs(ns, other):
    """By case: a spec, the permissions that are taken for granted, and those that its fields add."""
    own, secrets = for_account(ns), [(ns, "create", "secrets")]
    abroad = secrets + for_account(other)
    there = {"serviceAccount": {"namespace": other}}
    workloads = [("Deployment", "a"), ("StatefulSet", "b"), ("DaemonSet", "c"), ("Deployment", "d")]

    def for_rules(namespace, scope=""):
        verbs = [("escalate", "roles"), ("bind", "roles"), ("create", "roles"), ("create", "rolebindings")]
        return [(namespace, verb, scope + resource + RBAC) for verb, resource in verbs]

    def for_binding(namespace, roles, name):
        bindings = "rolebindings" if namespace else "clusterrolebindings"
        return [(namespace, "bind", roles + RBAC, name), (namespace, "create", bindings + RBAC)]

    return {
        "nothing": ({}, [], own),
        "account name": ({"serviceAccount": {"name": "robot"}}, [], for_account(ns, "robot")),
        "account namespace": (there, [], abroad),
        "create false": ({"serviceAccount": {"create": False}}, [], [own[0], own[2]]),
        "pull secrets": (
            {"serviceAccount": {"namespace": other, "imagePullSecrets": ["registry"]}},
            abroad,
            [(other, "patch", "serviceaccounts", "app")],
        ),
        "rules": ({"rules": RULES}, own, for_rules(ns)),
        "rules elsewhere": (there | {"rules": RULES}, abroad + for_rules(ns), for_rules(other)),
        "role": ({"bindings": [{"role": "reader"}]}, own, for_binding(ns, "roles", "reader")),
        "cluster role": (
            {"bindings": [{"clusterRole": "view"}]},
            [*own, (ns, "bind", "roles" + RBAC, "view")],
            for_binding(ns, "clusterroles", "view"),
        ),
        "binding elsewhere": (
            {"bindings": [{"role": "reader", "namespace": other}]},
            own + for_binding(ns, "roles", "reader"),
            for_binding(other, "roles", "reader"),
        ),
        "binding beside the account": (
            there | {"bindings": [{"role": "reader"}]},
            abroad + for_binding(ns, "roles", "reader"),
            for_binding(other, "roles", "reader"),
        ),
        "cluster wide": (
            {"bindings": [{"clusterRole": "view", "clusterWide": True}]},
            own + for_binding(ns, "clusterroles", "view"),
            for_binding("", "clusterroles", "view"),
        ),
        "account labels": (
            {"serviceAccount": {"labels": {"a": "b"}}},
            own,
            [(ns, "patch", "serviceaccounts", "app")],
        ),
        "account annotations": (
            {"serviceAccount": {"annotations": {"a": "b"}}},
            own,
            [(ns, "patch", "serviceaccounts", "app")],
        ),
        "inline rules": (
            {"bindings": [{"rules": RULES, "namespaces": [ns, other]}]},
            own + for_rules(ns),
            for_rules(other),
        ),
        "inline rules cluster wide": (
            {
                "bindings": [
                    {"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}], "clusterWide": True}
                ]
            },
            own + for_rules(""),
            for_rules("", "cluster"),
        ),
        "inline rules by selector": (
            {"bindings": [{"rules": RULES, "namespaceSelector": {}}]},
            own + for_rules(ns),
            for_rules(""),
        ),
        "selector": (
            {"bindings": [{"clusterRole": "view", "namespaceSelector": {"matchLabels": {"a": "b"}}}]},
            own + for_binding(ns, "clusterroles", "view"),
            [("", "bind", "clusterroles" + RBAC, "view"), ("", "create", "rolebindings" + RBAC)],
        ),
        "legacy": (there | {"token": {"legacy": True}}, abroad, [(other, "get", "secrets")]),
        "restart": (
            {"restart": [{"kind": kind, "name": name} for kind, name in workloads]},
            own,
            [(ns, "patch", f"{kind.lower()}s.apps", name) for kind, name in workloads],
        ),
        "push secret": (
            {"restart": [{"kind": "Deployment", "name": "a"}, {"kind": "PushSecret", "name": "b"}]},
            [*own, (ns, "patch", "deployments.apps", "a"), (ns, "patch", "pushsecrets.apps", "b")],
            [(ns, "patch", "pushsecrets.external-secrets.io", "b")],
        ),
        "adopt": (
            {"secret": {"name": "theirs", "adopt": True, "keys": {"token": "token"}}},
            [*own, (ns, "get", "secrets"), (ns, "patch", "secrets", "another")],
            [(ns, "patch", "secrets", "theirs")],
        ),
        "preflight": ({"preflight": {"configMap": "bundle"}}, own, [(ns, "get", "configmaps", "bundle")]),
        "cluster": (
            there | {"cluster": "edge", "rules": RULES, "bindings": [{"clusterRole": "admin"}]},
            [(ns, "use", "clusters.tokenherd.io", "another")],
            [(ns, "use", "clusters.tokenherd.io", "edge"), *secrets],
        ),
        "created disabled": ({"disabled": True}, [], own),
        # This label registers a cluster, as it would on a Secret that the author made.
        "cluster label": ({"secret": {"labels": {"tokenherd.io/cluster": "edge"}}}, own[:2], secrets),
    }


def lacking(namespace, verb, resource, name=""):
    place = f"in the namespace {namespace}" if namespace else "cluster-wide"
    return f"you lack: {verb} {resource} {f'named {name} ' if name else ''}{place}"


def ask(who, ns, spec):
    return who.create("ManagedToken", f"{ns}/app", spec=spec, dry_run=True)


@pytest.mark.parametrize("case", needs("a", "b"))
def test_a_field_needs_each_of_its_permissions_and_no_more(kube, ns, case):
    spec, given, added = needs(ns, kube.namespace())[case]
    given = [(ns, "create", TOKENS), *given]

    assert ask(author(kube, *given, *added), ns, spec) == ""
    for missing in added:
        others = [permission for permission in added if permission != missing]
        assert ask(author(kube, *given, *others), ns, spec).endswith(lacking(*missing))


def test_every_place_in_a_full_list_of_bindings_is_checked(kube, ns):
    rights = [(ns, "bind", "roles" + RBAC, "mine"), (ns, "create", "rolebindings" + RBAC)]
    who = author(kube, (ns, "create", TOKENS), *for_account(ns), *rights)

    assert ask(who, ns, {"bindings": [{"role": "mine"}] * 12}) == ""
    for index in range(12):
        bindings = [{"role": "theirs" if place == index else "mine"} for place in range(12)]
        refusal = ask(who, ns, {"bindings": bindings})
        assert f"spec.bindings[{index}] needs" in refusal and "named theirs" in refusal


def test_twelve_namespaces_are_each_checked_and_more_count_as_the_whole_cluster(kube, ns):
    rights = [(ns, "bind", "roles" + RBAC, "mine"), (ns, "create", "rolebindings" + RBAC)]
    who = author(kube, (ns, "create", TOKENS), *for_account(ns), *rights)

    def spread(names):
        return {"bindings": [{"role": "mine", "namespaces": part} for part in (names[:5], names[5:])]}

    assert ask(who, ns, spread([ns] * 12)) == ""
    for index in range(12):
        refusal = ask(who, ns, spread(["theirs" if place == index else ns for place in range(12)]))
        assert f"spec.bindings[{int(index >= 5)}] needs" in refusal and refusal.endswith("namespace theirs")
    refusal = ask(who, ns, spread([ns] * 13))
    assert "with over 12 namespaces in all bindings" in refusal and refusal.endswith("cluster-wide")


@pytest.mark.parametrize("places", [1, 64])
def test_the_largest_inline_rules_fit_the_servers_cost_budget(kube, ns, places):
    entry = {"rules": RULES * 256, "namespaces": [f"{index:063}" for index in range(places)]}
    described = {f"key{index}": "x" * 63 for index in range(32)}
    spec = {"bindings": [entry] * 12, "serviceAccount": {"labels": described, "annotations": described}}
    kube.create("ManagedToken", f"{ns}/app", spec=spec)
    kube.patch("ManagedToken", f"{ns}/app", {"spec": {"token": {"lifetime": "1h"}}})
    kube.delete("ManagedToken", f"{ns}/app")


def test_the_largest_spec_fits_the_servers_cost_budget(kube, ns):
    other, long = kube.namespace(), "x" * 253
    spec = {
        "serviceAccount": {"name": long, "namespace": other, "imagePullSecrets": [long] * 64},
        "rules": RULES * 256,
        "bindings": [{"clusterRole": long, "clusterWide": True}] * 12,
        "token": {"legacy": True},
        "secret": {"data": {f"key{index}": "x" * 16384 for index in range(32)}},
        "restart": [{"kind": "Deployment", "name": f"w{index}"} for index in range(4)],
        "preflight": {"configMap": long},
    }
    kube.create("ManagedToken", f"{ns}/app", spec=spec)
    kube.patch("ManagedToken", f"{ns}/app", {"spec": {"token": {"lifetime": "1h"}}})
    kube.delete("ManagedToken", f"{ns}/app")


def test_an_editor_needs_no_help_for_an_account_of_their_own_namespace(kube):
    ns = tenant_namespace(kube)
    editor = member(kube, ns, "edit")
    secret = {"name": "s", "format": "flux", "server": "https://k8s.example.com", "caBundle": PEM}
    spec = {
        "cluster": "local",
        "serviceAccount": {"name": "robot", "namespace": ns, "imagePullSecrets": ["registry"]},
        "token": {"lifetime": "1h", "audiences": ["vault"], "overlap": "1m", "legacy": True},
        "secret": secret | {"mountPath": "/m", "labels": {"a": "b"}, "annotations": {"a": "b"}},
        "restart": [{"kind": "Deployment", "name": "runner"}],
        "preflight": {"configMap": "bundle"},
    }

    assert ask(editor, ns, spec) == ""
    assert editor.create("ManagedToken", f"{ns}/bare", dry_run=True) == ""
    assert "escalate roles" in ask(editor, ns, {"rules": RULES})
    assert "bind clusterroles" in ask(editor, ns, {"bindings": [{"clusterRole": "admin"}]})
    assert "cannot create resource" in ask(member(kube, ns, "view"), ns, {})


def test_the_manuals_commands_let_an_editor_hand_out_view(kube):
    ns = tenant_namespace(kube)
    editor = member(kube, ns, "edit")
    for command in re.findall(r"^kubectl -n ci (.*)", (ROOT / "docs/guard.md").read_text(), re.MULTILINE):
        kube.kubectl("-n", ns, *command.replace("--group=ci-editors", f"--user={editor.name}").split())

    eventually(lambda: ask(editor, ns, {"bindings": [{"clusterRole": "view"}]}) == "", "the grants")
    assert "named edit" in ask(editor, ns, {"bindings": [{"clusterRole": "edit"}]})


def test_a_generated_name_is_checked_as_the_accounts_name(kube, ns):
    who = author(kube, (ns, "create", TOKENS), *for_account(ns, "app-"))
    refusal = who.create("ManagedToken", f"{ns}/", {"generateName": "app-"}, dry_run=True)

    assert "create serviceaccounts/token named app-" in refusal and "named app- " not in refusal


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"cluster": "edge"}, "spec.cluster"),
        ({"serviceAccount": {"namespace": "default"}}, "spec.serviceAccount.namespace"),
        ({"bindings": [{"role": "a"}, {"role": "a", "namespace": "default"}]}, "spec.bindings"),
        ({"bindings": [{"clusterRole": "view", "clusterWide": True}]}, "spec.bindings"),
        ({"bindings": [{"rules": RULES, "namespaces": ["default"]}]}, "spec.bindings"),
        ({"bindings": [{"role": "a", "namespaceSelector": {}}]}, "spec.bindings"),
    ],
)
def test_even_an_administrator_reaches_out_only_from_a_privileged_namespace(kube, spec, field):
    ns = tenant_namespace(kube)
    admin = author(kube, ("", "*", "*.*"))
    refusal = (
        f"{field} reaches outside the namespace {ns}, which lacks the label tokenherd.io/privileged=true"
    )

    assert ask(admin, ns, spec).endswith(refusal)
    assert ask(admin, kube.namespace({"tokenherd.io/privileged": "yes"}), spec)
    assert ask(admin, ns, {"rules": RULES, "bindings": [{"role": "a", "namespace": ns}]}) == ""
    assert "cannot patch" in member(kube, ns, "admin").patch("Namespace", ns, {"metadata": {"labels": {}}})

    kube.patch("Namespace", ns, {"metadata": {"labels": {"tokenherd.io/privileged": "true"}}})
    eventually(lambda: ask(admin, ns, spec) == "", "the label to count")


@pytest.fixture
def powerful(kube, ns):
    """An administrator's ManagedToken, and someone who may only patch it."""
    spec = {"serviceAccount": {"namespace": "default"}, "rules": RULES, "secret": {"labels": {"a": "b"}}}
    kube.create("ManagedToken", f"{ns}/app", spec=spec)
    patcher = author(kube, (ns, "patch", TOKENS))
    yield lambda body: patcher.patch("ManagedToken", f"{ns}/app", body)
    kube.delete("ManagedToken", f"{ns}/app")


def test_requests_and_other_metadata_need_only_the_right_to_patch(powerful):
    requests = {f"tokenherd.io/{name}": "1" for name in ("rotate", "revoke", "revoke-token")}

    assert powerful({"metadata": {"annotations": requests, "labels": {"team": "web"}}}) == ""
    # The server puts the default back, so this is no change.
    assert powerful({"spec": {"token": None, "disabled": False}}) == ""


def test_any_change_of_the_spec_is_checked_whole(powerful):
    for change in (
        {"secret": {"server": "https://elsewhere.example.com"}},
        {"secret": {"caBundle": PEM}},
        {"secret": {"name": "mine"}},
        {"secret": {"labels": None}},
        {"token": {"lifetime": "8760h"}},
        {"bindings": []},
        {"rules": None},
        {"disabled": True, "token": {"audiences": ["vault"]}},
    ):
        assert "needs a permission that you lack" in powerful({"spec": change}), change


def test_whoever_may_patch_may_disable_but_not_enable(kube, ns, powerful):
    kube.patch("Namespace", ns, {"metadata": {"labels": None}})

    assert powerful({"spec": {"disabled": True}}) == ""
    assert powerful({"metadata": {"labels": {"incident": "open"}}}) == ""
    for off in (False, None):
        assert "denied request" in powerful({"spec": {"disabled": off}})


@pytest.mark.parametrize("role", ["edit", "admin"])
def test_a_namespaces_own_people_cannot_write_the_status(kube, ns, role):
    who, status = member(kube, ns, role), {"secretName": "forged"}

    assert who.create("ManagedToken", f"{ns}/app", status=status) == ""
    assert who.patch("ManagedToken", f"{ns}/app", {"status": status}) == ""
    assert "managedtokens/status" in who.patch("ManagedToken", f"{ns}/app", {"status": status}, "/status")
    assert "secretName" not in kube.get("ManagedToken", f"{ns}/app")["status"]
    kube.delete("ManagedToken", f"{ns}/app")


def test_kubespheres_annotation_needs_bind_on_both_roles_that_it_can_mean(kube, ns):
    writes = [(ns, "create", "serviceaccounts"), (ns, "patch", "serviceaccounts")]
    binds = [(ns, "bind", "roles" + RBAC, name) for name in ("viewer", "kubesphere:iam:viewer")]

    def naming(role):
        return {"annotations": {ROLE_ANNOTATION: role}}

    for held, missing in (binds, binds[::-1]):
        refusal = author(kube, *writes, held).create("ServiceAccount", f"{ns}/robot", naming("viewer"))
        assert refusal.endswith(lacking(*missing))
    assert author(kube, *writes, *binds).create("ServiceAccount", f"{ns}/robot", naming("viewer")) == ""

    editor = member(kube, ns, "edit")

    def annotate(metadata):
        return editor.patch("ServiceAccount", f"{ns}/robot", {"metadata": metadata})

    assert "named admin" in annotate(naming("admin"))
    assert annotate({"annotations": {"note": "fine"}}) == annotate(naming("")) == annotate(naming(None)) == ""
    assert "named viewer" in annotate(naming("viewer"))
    assert editor.create("ServiceAccount", f"{ns}/plain") == ""


@pytest.mark.parametrize("subresource", ["", "/status"])
def test_a_tenant_cannot_label_their_own_namespace_privileged(kube, subresource):
    ns = tenant_namespace(kube)
    tenant = author(kube, (ns, "patch", f"namespaces{subresource}"))
    privileged = {"metadata": {"labels": {"tokenherd.io/privileged": "true"}}}

    assert "you lack: patch namespaces cluster-wide" in tenant.patch("Namespace", ns, privileged, subresource)
    assert tenant.patch("Namespace", ns, {"metadata": {"labels": {"team": "a"}}}, subresource) == ""
    assert author(kube, ("", "patch", "namespaces")).patch("Namespace", ns, privileged) == ""
