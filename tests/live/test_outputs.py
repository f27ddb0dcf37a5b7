"""What follows from a token: Secrets for other tools, restarts, and the preflight gate."""

import base64
import json

import pytest
import yaml

from tests.support.faults import refusing
from tests.support.herd import kubeconfig_text
from tests.support.kube import claims, condition
from tests.support.waiting import eventually

WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
BUNDLE = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\n"
INSTALLER = {
    "apiGroups": [""],
    "resources": ["configmaps"],
    "verbs": ["get", "create", "patch", "update", "delete"],
}


def labels_of(kube, where):
    return kube.get("Secret", where)["metadata"]["labels"]


def test_argocd_gets_a_cluster_secret_that_works_and_follows_renewals(herd, kube, ns, tmp_path):
    secret = {"format": "argocd", "server": f"{kube.sandbox.server}/", "data": {"project": "web"}}
    first = herd.ready(f"{ns}/app", secret=secret)
    kube.delete("ServiceAccount", f"{ns}/app")
    second = herd.token(f"{ns}/app", other_than=first)

    data = kube.secret(f"{ns}/app-token")
    config = json.loads(data["config"])
    assert (data["server"], data["name"], data["project"]) == (kube.sandbox.server, "local", "web")
    assert (config["bearerToken"], config["tlsClientConfig"]["insecure"]) == (second, False)
    assert labels_of(kube, f"{ns}/app-token")["argocd.argoproj.io/secret-type"] == "cluster"
    ca_pem = base64.b64decode(config["tlsClientConfig"]["caData"]).decode()
    (tmp_path / "config").write_text(kubeconfig_text(data["server"], ca_pem, config["bearerToken"]))
    assert f"{ns}:app" in kube.kubectl("auth", "whoami", kubeconfig=tmp_path / "config").stdout


def test_flux_gets_a_self_contained_kubeconfig_even_with_a_mount_path(herd, kube, ns, tmp_path):
    token = herd.ready(f"{ns}/app", secret={"format": "flux", "mountPath": "/etc/hub"})

    data = kube.secret(f"{ns}/app-token")
    assert (
        yaml.safe_load(data["value"])["users"][0]["user"] == {"token": token}
        and token not in data["kubeconfig"]
    )
    assert labels_of(kube, f"{ns}/app-token")["reconcile.fluxcd.io/watch"] == "Enabled"
    (tmp_path / "config").write_text(data["value"])
    assert f"{ns}:app" in kube.kubectl("auth", "whoami", kubeconfig=tmp_path / "config").stdout


def test_labels_annotations_and_data_are_kept_and_leave_with_the_spec(herd, kube, ns):
    def extras():
        herd.settle()
        found = kube.get("Secret", f"{ns}/app-token")
        keys = (*found["metadata"]["labels"], *found["metadata"]["annotations"], *found["data"])
        return sorted(key for key in keys if key.startswith(("my-", "their-", "argocd", "config")))

    token = herd.ready(
        f"{ns}/app",
        secret={
            "format": "argocd",
            "labels": {"my-a": "1"},
            "annotations": {"my-b": "y"},
            "data": {"my-c": "on"},
        },
    )
    drift = {"labels": {"my-a": None, "their-a": "1"}, "annotations": {"my-b": None}}
    kube.patch("Secret", f"{ns}/app-token", {"metadata": drift})
    assert extras() == ["argocd.argoproj.io/secret-type", "config", "my-a", "my-b", "my-c", "their-a"]

    herd.edit(f"{ns}/app", secret=None)

    assert extras() == ["their-a"] and herd.token(f"{ns}/app") == token


def make_workload(kube, kind, where):
    pod = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "c"}]}}
    kube.create(kind, where, spec={"selector": {"matchLabels": {"a": "b"}}, "template": pod})


def rolled_for(kube, kind, where):
    return list(kube.get(kind, where)["spec"]["template"]["metadata"].get("annotations", {}).values())


def test_workloads_roll_once_for_each_replaced_token_and_never_for_the_first(herd, kube, ns):
    for kind in WORKLOADS:
        make_workload(kube, kind, f"{ns}/user")
    restart = [{"kind": kind, "name": "user"} for kind in WORKLOADS]
    token = herd.ready(f"{ns}/app", restart=[*restart, {"kind": "Deployment", "name": "absent"}])
    assert [rolled_for(kube, kind, f"{ns}/user") for kind in WORKLOADS] == [[]] * 3

    for _ in range(2):
        kube.delete("ServiceAccount", f"{ns}/app")
        token = herd.token(f"{ns}/app", other_than=token)
        assert [rolled_for(kube, kind, f"{ns}/user") for kind in WORKLOADS] == [[claims(token)["jti"]]] * 3

    # Neither a rollback nor a new entry is a new token.
    kube.patch("Deployment", f"{ns}/user", {"spec": {"template": {"metadata": {"annotations": None}}}})
    make_workload(kube, "Deployment", f"{ns}/absent")
    herd.edit(f"{ns}/app", bindings=[{"clusterRole": "view"}])
    assert [what for what, _ in herd.story(ns)].count("workload.restarted") == 6
    assert herd.told(ns, "workload.restarted", tokenID=claims(token)["jti"])["object"]["name"] == "user"


def test_a_refused_restart_is_told_and_made_later(herd, kube, ns):
    make_workload(kube, "Deployment", f"{ns}/user")
    first = herd.ready(f"{ns}/app", restart=[{"kind": "Deployment", "name": "user"}])

    with refusing(kube, ns, "deployments"):
        herd.edit(f"{ns}/app", token={"lifetime": "1h"})
        assert "Deployment" in condition(herd.wait_for(f"{ns}/app", "Forbidden"))["message"]

    token = herd.token(f"{ns}/app", other_than=first)
    assert rolled_for(kube, "Deployment", f"{ns}/user") == [claims(token)["jti"]]


def test_the_gate_holds_the_first_token_and_opens_when_the_rbac_arrives(herd, kube, ns):
    kube.create("ConfigMap", f"{ns}/bundle", data={"a.yaml": BUNDLE})
    herd.declare(
        f"{ns}/app",
        preflight={"configMap": "bundle"},
        rules=[INSTALLER | {"verbs": ["get", "patch", "update"]}],
    )

    owner = herd.wait_for(f"{ns}/app", "PreflightFailed")

    missing = owner["status"]["preflight"]["missing"]
    assert [(entry["verb"], entry["resource"], entry["name"], entry["namespace"]) for entry in missing] == [
        ("create", "configmaps", "", ns),
        ("delete", "configmaps", "settings", ns),
    ]
    assert herd.told(ns, "preflight.failed")["missing"] == missing
    assert not kube.get("Secret", f"{ns}/app-token") and not kube.anchors(ns)
    kube.create("Role", f"{ns}/more", rules=[INSTALLER])
    kube.kubectl("create", "rolebinding", "more", "-n", ns, "--role=more", f"--serviceaccount={ns}:app")
    assert kube.accepts(herd.token(f"{ns}/app"))
    assert [what for what, _ in herd.story(ns) if what.startswith(("preflight", "token"))] == [
        "preflight.failed",
        "preflight.passed",
        "token.issued",
    ]


@pytest.mark.slow
def test_a_later_verdict_is_told_but_holds_no_token_back(herd, kube, ns):
    kube.create("ConfigMap", f"{ns}/bundle", data={"a.yaml": BUNDLE})
    token = herd.ready(f"{ns}/app", preflight={"configMap": "bundle"}, rules=[INSTALLER])
    assert [what for what, _ in herd.story(ns) if what.startswith("preflight")] == ["preflight.passed"]

    kube.patch("ConfigMap", f"{ns}/bundle", {"data": {"b.yaml": BUNDLE.replace("ConfigMap", "Service")}})

    mark = herd.mark()
    herd.wake("ManagedToken", f"{ns}/app")
    herd.settle()
    assert not [each for each in herd.requests(mark)[0] if "/configmaps/" in each["requestURI"]]
    herd.edit(f"{ns}/app", secret={"labels": {"edited": "yes"}})

    def verdict():
        return condition(kube.get("ManagedToken", f"{ns}/app"), "PreflightPassed")

    eventually(lambda: verdict()["status"] == "False", "the check that an edit starts")
    assert "create services" in verdict()["message"]
    kube.delete("ServiceAccount", f"{ns}/app")
    assert kube.accepts(herd.token(f"{ns}/app", other_than=token))
    herd.edit(f"{ns}/app", preflight=None)
    herd.token(f"{ns}/app")
    assert not verdict() and "preflight" not in kube.get("ManagedToken", f"{ns}/app")["status"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (None, "does not exist"),
        ({"a.yaml": "a: ["}, "a.yaml"),
        ({"a.yaml": BUNDLE.replace("ConfigMap", "Gadget")}, "Gadget"),
    ],
)
@pytest.mark.slow
def test_manifests_that_cannot_be_judged_keep_the_gate_shut(herd, kube, ns, data, words):
    if data:
        kube.create("ConfigMap", f"{ns}/bundle", data=data)

    herd.declare(f"{ns}/app", preflight={"configMap": "bundle"})

    assert words in condition(herd.wait_for(f"{ns}/app", "PreflightFailed"))["message"]
    assert not kube.get("Secret", f"{ns}/app-token")
