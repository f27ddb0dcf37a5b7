"""What a ManagedToken gives: the Secret, the grants and the status."""

import base64
from datetime import datetime

import pytest
import yaml

from tests.support.herd import ROOT
from tests.support.kube import API_AUDIENCE, claims, condition, name_of
from tests.support.waiting import eventually
from tokenherd.sandbox.certificates import Authority

READ_PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}


def instant(text):
    return datetime.fromisoformat(text).timestamp()


def test_an_empty_spec_gives_an_account_and_a_bound_token(herd, kube, ns):
    token = herd.ready(f"{ns}/app")

    secret, payload = kube.secret(f"{ns}/app-token"), claims(token)
    assert kube.accepts(token)
    assert secret.pop("kubeconfig")
    assert instant(secret.pop("expiration")) == payload["exp"] == payload["iat"] + 24 * 3600
    assert secret == {
        "token": token,
        "ca.crt": kube.sandbox.ca_pem,
        "serviceaccount_namespace": ns,
        "serviceaccount_name": "app",
        "serviceaccount_uid": kube.uid("ServiceAccount", f"{ns}/app"),
    }
    anchor = kube.anchors(ns)[payload["jti"]]
    assert payload["kubernetes.io"]["secret"] == {key: anchor["metadata"][key] for key in ("name", "uid")}
    assert "data" not in anchor
    assert sorted(item["kind"] for item in kube.managed(ns)) == ["Secret", "Secret", "ServiceAccount"]
    assert not any({"ownerReferences", "finalizers"} & item["metadata"].keys() for item in kube.managed(ns))


def test_the_status_describes_the_token(herd, kube, ns):
    assert herd.declare(f"{ns}/app", token={"lifetime": "1h40m"})["status"] == {"observedGeneration": -1}
    payload = claims(herd.token(f"{ns}/app"))

    status = kube.get("ManagedToken", f"{ns}/app")["status"]
    assert status["observedGeneration"] == 1
    assert status["serviceAccountUID"] == kube.uid("ServiceAccount", f"{ns}/app")
    assert (status["tokenID"], status["server"]) == (payload["jti"], kube.sandbox.server)
    assert instant(status["expiresAt"]) == payload["iat"] + 6000
    assert 0.7 * 6000 - 2 <= instant(status["renewAt"]) - payload["iat"] <= 0.8 * 6000


def test_kubectl_can_apply_the_example_wait_for_it_and_use_the_result(herd, kube, ns, tmp_path):
    kube.kubectl("apply", "-n", ns, "-f", ROOT / "examples/managedtoken.yaml")
    kube.kubectl("wait", "-n", ns, "--for=condition=Ready", "managedtoken/deployer")

    header, row = map(str.split, kube.kubectl("get", "managedtokens", "-n", ns).stdout.splitlines())
    secret = kube.secret(f"{ns}/deployer-token")
    assert header == ["NAME", "READY", "REASON", "ACCOUNT", "SECRET", "EXPIRES", "AGE"]
    assert row[:6] == [
        "deployer",
        "True",
        "Delivered",
        f"{ns}/deployer",
        "deployer-token",
        secret["expiration"],
    ]
    (delivered := tmp_path / "kubeconfig").write_text(secret["kubeconfig"])
    assert f"No resources found in {ns}" in kube.kubectl("get", "deployments", kubeconfig=delivered).stderr
    assert "Forbidden" in kube.kubectl("get", "secrets", kubeconfig=delivered, check=False).stderr
    assert yaml.safe_load(secret["kubeconfig"])["current-context"] == f"local-{ns}-deployer"


@pytest.mark.parametrize("namespace", ["y", "1e3", "0o7"])
def test_a_name_that_go_could_take_for_another_type_stays_text(herd, kube, namespace, tmp_path):
    kube.create("Namespace", namespace)
    herd.ready(f"{namespace}/app")

    (delivered := tmp_path / "kubeconfig").write_text(kube.secret(f"{namespace}/app-token")["kubeconfig"])
    query = "-o=jsonpath={.contexts[0].context.namespace}"
    assert kube.kubectl("config", "view", query, kubeconfig=delivered).stdout == namespace


def test_each_kind_of_binding_grants_where_it_says(herd, kube, ns):
    other = kube.namespace()
    kube.create("Role", f"{other}/reader", rules=[READ_PODS | {"resources": ["secrets"]}])
    token = herd.ready(
        f"{ns}/app",
        rules=[{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["patch"]}],
        bindings=[
            {"clusterRole": "view"},
            {"clusterRole": "view"},
            {"role": "reader", "namespace": other},
            {"clusterRole": "system:heapster", "clusterWide": True},
        ],
    )

    granted = [
        ("patch", "deployments", ns, "apps"),
        ("get", "configmaps", ns),
        ("get", "secrets", other),
        ("list", "nodes"),
    ]
    eventually(lambda: all(kube.allows(token, *question) for question in granted), "the grants to act")
    withheld = [("patch", "deployments", other, "apps"), ("get", "configmaps", other), ("get", "secrets", ns)]
    assert not any(kube.allows(token, *question) for question in withheld)
    grants = herd.told(f"{ns}/app", "token.issued")["grants"]
    assert [(grant["kind"], grant["name"], grant.get("namespace")) for grant in grants] == [
        ("Role", f"tokenherd:{ns}:app", ns),
        ("ClusterRole", "view", ns),
        ("Role", "reader", other),
        ("ClusterRole", "system:heapster", None),
    ]


def test_the_account_can_live_in_another_namespace(herd, kube, ns):
    other = kube.namespace()
    token = herd.ready(
        f"{ns}/app", serviceAccount={"name": "robot", "namespace": other}, secret={"name": "key"}
    )

    assert claims(token)["sub"] == f"system:serviceaccount:{other}:robot"
    assert [name_of(item) for item in kube.managed(ns)] == [f"{ns}/key"]
    assert list(kube.anchors(other)) == [claims(token)["jti"]]


def test_a_token_for_another_audience_is_for_that_one_alone(herd, kube, ns):
    token = herd.ready(f"{ns}/app", token={"audiences": ["vault"]})

    assert kube.accepts(token, "vault")
    assert not kube.accepts(token, API_AUDIENCE)
    assert herd.told(f"{ns}/app", "token.issued")["audiences"] == ["vault"]


def test_a_mount_path_gives_the_shape_that_ocm_agents_read(herd, kube, ns, tmp_path):
    token = herd.ready(f"{ns}/app", secret={"mountPath": f"{tmp_path}/"})

    secret = kube.secret(f"{ns}/app-token")
    config = yaml.safe_load(secret["kubeconfig"])
    assert config["users"] == [{"name": "user", "user": {"tokenFile": f"{tmp_path}/token"}}]
    assert config["contexts"] == [{"name": "context", "context": {"cluster": "cluster", "user": "user"}}]
    assert token not in secret["kubeconfig"]
    for key, value in secret.items():
        (tmp_path / key).write_text(value)
    assert f"{ns}:app" in kube.kubectl("auth", "whoami", kubeconfig=tmp_path / "kubeconfig").stdout


def test_a_new_server_or_ca_rewrites_the_kubeconfig_around_the_same_token(herd, kube, ns):
    token, ca_pem = herd.ready(f"{ns}/app"), Authority().pem
    uid = kube.uid("Secret", f"{ns}/app-token")

    herd.edit(f"{ns}/app", secret={"server": "https://k8s.example.com/prefix", "caBundle": ca_pem})

    assert herd.token(f"{ns}/app") == token
    secret = kube.secret(f"{ns}/app-token")
    assert yaml.safe_load(secret["kubeconfig"])["clusters"][0]["cluster"] == {
        "server": "https://k8s.example.com/prefix",
        "certificate-authority-data": base64.b64encode(ca_pem.encode()).decode(),
    }
    assert (secret["ca.crt"], kube.uid("Secret", f"{ns}/app-token")) == (ca_pem, uid)
    assert herd.story(f"{ns}/app")[-1] == ("secret.updated", "KubeconfigChanged")


def test_a_name_of_253_characters_with_dots_works(herd, kube, ns):
    # Cut to make room for a suffix, this name would end in a dot.
    name = ".".join(["a" * 58] * 4) + "." + "b" * 17
    assert len(name) == 253
    token = herd.ready(
        f"{ns}/{name}", rules=[READ_PODS], bindings=[{"clusterRole": "view", "clusterWide": True}]
    )

    kube.delete("ServiceAccount", f"{ns}/{name}")

    assert kube.accepts(herd.token(f"{ns}/{name}", other_than=token))
    escaped = name.replace(".", "%2E")
    assert (
        herd.audit(ns)[0]["subject"]
        == f"tokenherd.audit.serviceaccount.created.local.{ns}.managedtoken.{escaped}"
    )
    eventually(lambda: kube.list("Event", ns), "an Event on the owner")
    kube.delete("ManagedToken", f"{ns}/{name}")
    eventually(lambda: not kube.managed(ns), "everything to be removed")


def test_it_waits_for_an_account_that_someone_else_is_to_make(herd, kube, ns):
    herd.declare(f"{ns}/app", serviceAccount={"create": False, "imagePullSecrets": ["registry"]})
    assert (
        "serviceAccount.create" in condition(herd.wait_for(f"{ns}/app", "ServiceAccountNotFound"))["message"]
    )

    account = kube.create("ServiceAccount", f"{ns}/app")

    assert kube.accepts(herd.token(f"{ns}/app"))
    assert "imagePullSecrets were not added" in condition(kube.get("ManagedToken", f"{ns}/app"))["message"]
    assert kube.get("ServiceAccount", f"{ns}/app") == account
    assert [what for what, _ in herd.story(f"{ns}/app")] == [
        "reconcile.failed",
        "secret.created",
        "token.issued",
        "reconcile.recovered",
    ]


def test_it_waits_for_a_namespace_without_trying_to_write_there(herd, kube, ns):
    mark = herd.mark()
    herd.declare(f"{ns}/app", serviceAccount={"namespace": f"{ns}-later"}, rules=[READ_PODS])
    herd.wait_for(f"{ns}/app", "NamespaceNotFound")
    assert not [write for write in herd.writes_since(mark) if "-later" in write]

    kube.create("Namespace", f"{ns}-later")

    assert kube.accepts(herd.token(f"{ns}/app"))


def test_other_writers_conditions_stay(herd, kube, ns):
    token = herd.ready(f"{ns}/app")
    owner = kube.get("ManagedToken", f"{ns}/app")
    conditions = [{"type": "Reviewed", "status": "True"}, *owner["status"]["conditions"]]
    kube.patch("ManagedToken", f"{ns}/app", {"status": {"conditions": conditions}}, "/status")

    kube.delete("ServiceAccount", f"{ns}/app")

    herd.token(f"{ns}/app", other_than=token)
    assert kube.get("ManagedToken", f"{ns}/app")["status"]["conditions"] == conditions
