"""ManagedTokenSets on a real API server, which is also registered as each of the other clusters."""

import json
import re

import pytest
import yaml

from tests.support.guard import author, member, tenant_namespace
from tests.support.herd import ROOT, Herd, kubeconfig_text, tokenherd
from tests.support.kube import condition
from tests.support.waiting import eventually
from tests.support.webhook import Webhook

SETS, TOKENS, RBAC = (
    "managedtokensets.tokenherd.io",
    "managedtokens.tokenherd.io",
    ".rbac.authorization.k8s.io",
)
PODS = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


@pytest.fixture(scope="module")
def herd(kube):
    with Herd(kube, TOKENHERD_NAME="hub", TOKENHERD_NAMESPACE="tokenherd") as running:
        running.start()
        yield running


@pytest.fixture
def register(kube):
    made, sandbox = [], kube.sandbox

    def register(name, **labels):
        text = kubeconfig_text(sandbox.server, sandbox.ca_pem, sandbox.admin_token)
        metadata = {"labels": {"tokenherd.io/cluster": name, **labels}}
        made.append(kube.create("Secret", f"tokenherd/{name}", metadata, stringData={"kubeconfig": text}))

    yield register
    for secret in made:
        kube.delete("Secret", f"tokenherd/{secret['metadata']['name']}")


def counts_become(kube, where, *counts):
    def reached():
        owner = kube.get("ManagedTokenSet", where)
        assert tuple(map(owner["status"].get, ("children", "ready", "failing"))) == counts, owner["status"]
        return owner

    return eventually(reached, f"the counts {counts}")


@pytest.mark.slow
def test_the_manuals_set_serves_a_cluster_that_joins_and_lets_go_of_one_that_stops_matching(
    herd, kube, ns, register
):
    spec = yaml.safe_load(
        re.search("```yaml(.*?)```", (ROOT / "docs/managedtokenset.md").read_text(), re.S)[1]
    )["spec"]
    spec["template"]["spec"]["serviceAccount"] = {"name": "argocd-{{cluster.name}}", "namespace": ns}
    register("one", env="prod")
    register("dev", env="dev")
    kube.create("ManagedTokenSet", f"{ns}/argocd", spec=spec)
    assert condition(counts_become(kube, f"{ns}/argocd", 1, 1, 0))["status"] == "True"

    register("two", env="prod")
    counts_become(kube, f"{ns}/argocd", 2, 2, 0)
    secret = kube.secret(f"{ns}/argocd-two-token")
    token = json.loads(secret["config"])["bearerToken"]
    assert secret["name"] == "prod-two" and kube.accepts(token)

    mark = herd.mark()
    herd.wake("ManagedTokenSet", f"{ns}/argocd")
    assert herd.writes_since(mark) == []

    kube.patch("Secret", "tokenherd/two", {"metadata": {"labels": {"env": "dev"}}})
    herd.told(f"{ns}/argocd-two", "token.revoked")
    assert not kube.accepts(token)

    kube.delete("Secret", "tokenherd/one")
    (failing,) = counts_become(kube, f"{ns}/argocd", 1, 0, 1)["status"]["failingChildren"]
    assert (failing["name"], failing["reason"]) == ("argocd-one", "ClusterUnknown")
    status = tokenherd("status", "mtokset/argocd", "-n", ns, KUBECONFIG=kube.sandbox.kubeconfig)
    assert status.returncode == 1 and "ChildrenFailing" in status.stdout

    register("one", env="prod")
    counts_become(kube, f"{ns}/argocd", 1, 1, 0)
    kube.delete("ManagedTokenSet", f"{ns}/argocd")
    eventually(lambda: not kube.list("ManagedToken", ns) and not kube.managed(ns), "all to be removed")


def test_children_follow_namespaces_and_an_edit_of_one_is_undone(herd, kube, ns):
    tenant, template = (
        tenant_namespace(kube),
        {"metadata": {"annotations": {"a": "b"}}, "spec": {"rules": PODS}},
    )
    kube.create(
        "ManagedTokenSet",
        f"{ns}/ci",
        spec={"namespaceSelector": {"matchLabels": {"ci": ns}}, "template": template},
    )
    counts_become(kube, f"{ns}/ci", 0, 0, 0)

    kube.patch("Namespace", tenant, {"metadata": {"labels": {"ci": ns}}})
    counts_become(kube, f"{ns}/ci", 1, 1, 0)
    token = herd.token(f"{tenant}/ci")
    eventually(lambda: kube.allows(token, "get", "pods", tenant), "the rules")

    herd.edit(f"{tenant}/ci", bindings=[{"clusterRole": "view"}], disabled=True)
    herd.told(f"{ns}/ci", "managedtoken.updated", reason="Drifted")
    assert "bindings" not in herd.wait_for(f"{tenant}/ci", "Disabled")["spec"]

    kube.patch(
        "ManagedTokenSet",
        f"{ns}/ci",
        {"spec": {"template": {"spec": {"bindings": [{"clusterRole": "view", "clusterWide": True}]}}}},
    )
    (failing,) = counts_become(kube, f"{ns}/ci", 1, 0, 1)["status"]["failingChildren"]
    assert "lacks the label tokenherd.io/privileged" in failing["message"]

    kube.patch("Namespace", tenant, {"metadata": {"labels": {"ci": None}}})
    eventually(lambda: not kube.list("ManagedToken", tenant) and not kube.managed(tenant), "the child to go")


def ask(who, ns, **spec):
    return who.create("ManagedTokenSet", f"{ns}/all", spec=spec, dry_run=True)


def test_a_set_needs_a_privileged_namespace_and_use_on_every_cluster(kube, ns):
    assert "needs the label" in ask(
        author(kube, ("", "*", "*.*")), tenant_namespace(kube), clusterSelector={}
    )
    assert "you lack: use clusters" in ask(member(kube, ns, "admin"), ns, clusterSelector={})

    rights = [(ns, "create", resource) for resource in (SETS, TOKENS, "secrets")]
    one = author(kube, *rights, (ns, "use", "clusters.tokenherd.io", "edge"))
    assert "you lack: use clusters" in ask(
        one, ns, clusterSelector={"matchLabels": {"tokenherd.io/cluster": "edge"}}
    )
    assert ask(author(kube, *rights, (ns, "use", "clusters.tokenherd.io")), ns, clusterSelector={}) == ""


def test_a_namespace_selector_needs_each_of_the_templates_rights_cluster_wide(kube, ns):
    spec = {
        "namespaceSelector": {},
        "template": {"spec": {"bindings": [{"clusterRole": "view"}, {"rules": PODS}]}},
    }
    needed = [("create", each) for each in (TOKENS, "secrets", "serviceaccounts", "serviceaccounts/token")]
    needed += [("create", f"rolebindings{RBAC}"), ("bind", f"clusterroles{RBAC}", "view")]
    needed += [(verb, f"roles{RBAC}") for verb in ("bind", "escalate", "create")]

    for short in (*needed, None):
        who = author(kube, (ns, "create", SETS), *((ns if each == short else "", *each) for each in needed))
        refusal = ask(who, ns, **spec)
        assert (
            f"you lack: {short[0]} {short[1]}" in refusal and refusal.endswith("cluster-wide")
            if short
            else not refusal
        )


def test_a_change_of_a_selector_is_checked_and_a_label_is_not(kube, ns):
    kube.create("ManagedTokenSet", f"{ns}/all", spec={"namespaceSelector": {"matchLabels": {"no": "match"}}})
    patcher = author(kube, (ns, "patch", SETS))

    assert patcher.patch("ManagedTokenSet", f"{ns}/all", {"metadata": {"labels": {"a": "b"}}}) == ""
    widened = {"spec": {"namespaceSelector": {"matchLabels": None}}}
    assert "you lack" in patcher.patch("ManagedTokenSet", f"{ns}/all", widened, dry_run=True)
    kube.delete("ManagedTokenSet", f"{ns}/all")


@pytest.mark.parametrize(
    ("spec", "hint"),
    [
        ({}, "set clusterSelector, namespaceSelector or both"),
        ({"clusterSelector": {}, "template": {"spec": {"cluster": "edge"}}}, "exclude each other"),
        ({"clusterSelector": {}, "template": {"spec": {"token": {"lifetime": "7d"}}}}, "no unit for days"),
        (
            {"clusterSelector": {}, "template": {"metadata": {"annotations": {"tokenherd.io/marks": ""}}}},
            "reserved",
        ),
    ],
)
def test_bad_input_is_refused(kube, ns, spec, hint):
    assert hint in ask(author(kube, ("", "*", "*.*")), ns, **spec)


@pytest.mark.slow
def test_a_sets_author_and_the_limits_pass_to_its_children(herd, kube, ns):
    alice, bob = (author(kube, ("", "*", "*.*")) for _ in range(2))
    spec = {
        "namespaceSelector": {"matchLabels": {"ci": ns}},
        "template": {"spec": {"token": {"lifetime": "1h"}}},
    }
    tenant = kube.namespace({"ci": ns})

    def author_of(what, **data):
        return herd.told(f"{tenant}/ci", what, **data)["author"]["username"]

    with Webhook(herd, TOKENHERD_MAX_LIFETIME="24h"):
        refusal = ask(alice, ns, namespaceSelector={}, template={"spec": {"token": {"lifetime": "48h"}}})
        assert "spec.template.spec.token.lifetime is 48h" in refusal and "TOKENHERD_MAX_LIFETIME" in refusal
        assert alice.create("ManagedTokenSet", f"{ns}/ci", spec=spec) == ""
        assert author_of("serviceaccount.created") == author_of("token.issued") == alice.name
        assert herd.told(f"{ns}/ci", "managedtoken.created")["author"]["username"] == alice.name

        assert (
            bob.patch("ManagedTokenSet", f"{ns}/ci", {"spec": {"template": {"spec": {"rules": PODS}}}}) == ""
        )
        assert author_of("role.created") == bob.name
        # Enabling it gives the very spec that the set asks for, and is still her own doing.
        assert alice.patch("ManagedToken", f"{tenant}/ci", {"spec": {"disabled": True}}) == ""
        herd.wait_for(f"{tenant}/ci", "Disabled")
        assert alice.patch("ManagedToken", f"{tenant}/ci", {"spec": {"disabled": None}}) == ""
        assert author_of("token.issued", reason="Enabled") == alice.name
        kube.delete("ManagedTokenSet", f"{ns}/ci")
        herd.told(f"{ns}/ci", "managedtoken.deleted")
