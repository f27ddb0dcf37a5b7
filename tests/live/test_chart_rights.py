"""The chart's rights follow the enabled sources."""

import pytest

from tests.support import upstream
from tests.support.chart import render
from tests.support.herd import Herd, kubeconfig_text
from tests.support.waiting import eventually
from tokenherd.model.text.yaml import to_yaml
from tokenherd.sources import SOURCES

RBAC = upstream.RBAC_GROUP
NEEDED_BY = {
    ("get", "secrets", ""): {"managedtoken"},
    ("create", "serviceaccounts", ""): {"managedtoken", "addon", "rbacdefinition"},
    ("escalate", "roles", RBAC): {"managedtoken", "addon"},
    ("bind", "clusterroles", RBAC): {"managedtoken", "rbacdefinition"},
    ("patch", "deployments", "apps"): {"managedtoken"},
    ("patch", "pushsecrets", "external-secrets.io"): {"managedtoken"},
    ("list", "managedclusteraddons", upstream.ADDON_GROUP): {"addon"},
}


@pytest.fixture
def tokens(kube, ns, source):
    """Of both services, in a release that has this source alone."""
    manifests = to_yaml(*render(f"tokenherd-{ns}", ns, only="rbac.yaml", name="it", sources=[source]))
    kube.kubectl("apply", "-f", "-", stdin=manifests)
    minted = {service: kube.mint(f"{ns}/tokenherd-{ns}-{service}") for service in ("watcher", "reconciler")}
    eventually(lambda: kube.allows(minted["reconciler"], "get", "namespaces"), "the rights")
    yield minted
    kube.kubectl("delete", "-f", "-", stdin=manifests)


def assert_only_its_own_rights_and_that_the_watcher_writes_nothing(kube, ns, source, tokens):
    for (verb, resource, group), sources in NEEDED_BY.items():
        assert kube.allows(tokens["reconciler"], verb, resource, ns, group) == (source in sources), resource
    assert kube.allows(tokens["watcher"], "list", "secrets", ns) == (source == "managedtoken")
    rules = kube.get("ClusterRole", f"tokenherd-{ns}-watcher")["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} <= {"get", "list", "watch"}


def declare(herd, kube, ns, source):
    """An owner that asks for one RoleBinding."""
    if source == "managedtoken":
        herd.declare(f"{ns}/app", bindings=[{"clusterRole": "view"}])
    elif source == "addon":
        upstream.make_addon(kube, f"{ns}/app")
    elif source == "rbacdefinition":
        subject = {"kind": "ServiceAccount", "name": "app", "namespace": ns}
        entry = {
            "name": "app",
            "subjects": [subject],
            "roleBindings": [{"clusterRole": "view", "namespace": ns}],
        }
        kube.create("RBACDefinition", ns, rbacBindings=[entry])
    else:
        kube.create(
            "Role", f"{ns}/viewer", rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
        )
        kube.create("ServiceAccount", f"{ns}/app", {"annotations": {upstream.ROLE_ANNOTATION: "viewer"}})


@pytest.fixture
def api(kube, source):
    crds = {
        "addon": (upstream.ADDONS, upstream.addon_crd("v1beta1")),
        "rbacdefinition": (upstream.DEFINITIONS, upstream.DEFINITION_CRD),
    }
    name, text = crds.get(source, (None, None))
    missing = name and not kube.get("CustomResourceDefinition", name)
    if missing:
        kube.install_crd(text)
    yield
    if missing:
        kube.remove_crd(name)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.slow
def test_a_source_has_only_its_own_rights_and_they_are_enough(kube, ns, source, api, tokens, tmp_path):
    def bindings():
        return [item for item in kube.managed(ns) if item["kind"] == "RoleBinding"]

    assert_only_its_own_rights_and_that_the_watcher_writes_nothing(kube, ns, source, tokens)
    mark = len(kube.requests_logged())
    with Herd(kube, TOKENHERD_SOURCES=source, TOKENHERD_NAME="it", TOKENHERD_NAMESPACE=ns) as herd:
        for service, token in tokens.items():
            (tmp_path / service).write_text(kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, token))
            herd.launch(service, KUBECONFIG=tmp_path / service)
        declare(herd, kube, ns, source)
        eventually(bindings, "the binding")
        herd.settle()

        if source == "kubesphere":
            kube.patch("ServiceAccount", f"{ns}/app", {"metadata": {"annotations": None}})
        else:
            kube.delete(SOURCES[source].kind.name, ns if source == "rbacdefinition" else f"{ns}/app")
        eventually(lambda: not kube.managed(ns), "its objects to go")

    ours = [line for line in kube.requests_logged()[mark:] if f'"system:serviceaccount:{ns}:' in line]
    assert ours and not [line for line in ours if '"code":403' in line]
