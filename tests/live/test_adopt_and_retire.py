"""From a legacy token and its copies to none, with no outage."""

import base64
import json
import re
import secrets

import pytest
import yaml

from tests.support.chart import helm
from tests.support.guard import author, member
from tests.support.herd import kubeconfig_text, tokenherd
from tests.support.holders import make_legacy_token
from tests.support.kube import claims, condition
from tests.support.tokens import Issuer
from tests.support.waiting import eventually
from tokenherd.diagnose.validity import LAST_USED
from tokenherd.model.tokens import LEGACY_INVALID
from tokenherd.sandbox import ReservedPort

PUSH_SECRETS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: pushsecrets.external-secrets.io}
spec:
  group: external-secrets.io
  scope: Namespaced
  names: {kind: PushSecret, plural: pushsecrets}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


@pytest.fixture
def run(kube):
    return lambda *arguments: tokenherd(*arguments, KUBECONFIG=kube.sandbox.kubeconfig)


@pytest.fixture
def legacy(kube, ns):
    """The token of the account bot, from its Secret bot-token."""
    kube.create("ServiceAccount", f"{ns}/bot")
    return make_legacy_token(kube, f"{ns}/bot", "bot-token")


def deployment(kube, where, container=None, **pod):
    labels = {"app": where.partition("/")[2]}
    pod["containers"] = [{"name": "it", "image": "it", **(container or {})}]
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    return kube.create("Deployment", where, spec=spec)


def works(kube, token):
    review = {"spec": {"token": token, "audiences": ["https://kubernetes.default.svc", secrets.token_hex(8)]}}
    answer = kube.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", json=review)
    return answer["status"].get("authenticated", False)


def test_copies_are_adopted_in_place_and_then_the_old_token_is_retired(herd, kube, ns, legacy, run):
    data = {
        "name": "prod",
        "config": json.dumps({"bearerToken": legacy, "tlsClientConfig": {"insecure": True}}, indent=1),
        "value": "# Ours.\n" + kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, legacy),
        "bare": legacy + "\n",
    }
    made = kube.create("Secret", f"{ns}/copy", {"labels": {"a": "b"}}, type="a.example/b", stringData=data)
    deployment(kube, f"{ns}/web", {"envFrom": [{"secretRef": {"name": "copy"}}]})
    deployment(kube, f"{ns}/other", volumes=[{"name": "v", "secret": {"secretName": "another"}}])
    account = kube.get("ServiceAccount", f"{ns}/bot")

    refused = run("retire", "bot-token", "-n", ns)
    assert refused.returncode == 1 and f"Secret {ns}/copy, key config" in refused.stdout

    printed = run("adopt", "copy", "-n", ns, "--restart")
    assert printed.returncode == 0 and legacy not in printed.stdout + printed.stderr + refused.stdout
    assert "Deployment web has it in its environment" in printed.stderr and "other" not in printed.stderr
    kube.kubectl("apply", "-f", "-", stdin=printed.stdout)
    herd.wait_for(f"{ns}/copy", "Delivered")

    token = kube.secret(f"{ns}/copy")["bare"].strip()
    assert token != legacy and kube.accepts(token) and claims(token)["sub"].endswith(f"{ns}:bot")
    assert kube.secret(f"{ns}/copy") == {key: value.replace(legacy, token) for key, value in data.items()}
    herd.told(f"{ns}/copy", "workload.restarted")
    assert herd.writes_since(herd.mark()) == []
    assert LAST_USED not in kube.get("Secret", f"{ns}/bot-token")["metadata"].get("labels", {})

    assert run("retire", "bot-token", "-n", ns).returncode == 0
    eventually(lambda: not works(kube, legacy), "the retired token to be refused")
    assert run("retire", "bot-token", "-n", ns, "--undo").returncode == 0
    eventually(lambda: works(kube, legacy), "the token to work again")

    kube.delete("ManagedToken", f"{ns}/copy")
    herd.told(f"{ns}/copy", "secret.updated", reason="OwnerDeleted")
    left = kube.get("Secret", f"{ns}/copy")
    assert (left["type"], left["metadata"]["labels"]) == (made["type"], {"a": "b"})
    assert left["metadata"]["uid"] == made["metadata"]["uid"]
    assert kube.get("ServiceAccount", f"{ns}/bot") == account


@pytest.mark.slow
def test_the_other_commands_know_an_adopted_secret(herd, kube, ns, legacy, run):
    kube.create("Secret", f"{ns}/copy", stringData={"credential": legacy})
    editor = member(kube, ns, "edit")
    printed = run("adopt", "copy", "-n", ns, "--as", editor.name).stdout
    herd.stop("reconciler")
    try:
        kube.kubectl("apply", "-f", "-", "--as", editor.name, stdin=printed)
        planned = run("plan").stdout
    finally:
        herd.start("reconciler")
    assert f"adopt Secret {ns}/copy" in planned and legacy not in planned
    herd.wait_for(f"{ns}/copy", "Delivered")

    assert run("adopt", "copy", "-n", ns).stdout == printed
    herd.ready(f"{ns}/own", secret={"keys": {"value": "kubeconfig", "token": "token"}})
    assert "can read its own Secret or" not in run("revoke", "own", "-n", ns, "--as", editor.name).stderr
    for command in ("revoke", "check", "access"):
        result = run(command, "mtok/copy", "-n", ns, *(["--as", editor.name] if command == "revoke" else []))
        assert result.returncode == 0, result
    herd.told(f"{ns}/copy", "token.revoked")
    herd.settle()
    token = kube.secret(f"{ns}/copy")["credential"]
    assert run("token", "copy", "-n", ns).stdout.strip() == token
    assert run("sync", "copy", "-n", ns, "--once", "--", "cat").stdout == token


@pytest.mark.slow
def test_a_secret_leaves_its_helm_release_as_the_refusal_says(herd, kube, ns, legacy, run, tmp_path):
    def upgrade(manifest):
        (tmp_path / "templates/it.yaml").write_text(manifest)
        done = helm("upgrade", "--install", "web", tmp_path, "-n", ns, kubeconfig=kube.sandbox.kubeconfig)
        assert done.returncode == 0, done.stderr

    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: it, version: 1.0.0}")
    upgrade(f"apiVersion: v1\nkind: Secret\nmetadata: {{name: copy}}\nstringData: {{a: {legacy}}}")
    uid, refused = kube.uid("Secret", f"{ns}/copy"), run("adopt", "copy", "-n", ns)
    assert refused.returncode == 1
    # What the refusal foretells, for a token that is replaced as the reconciler would replace it.
    kube.patch("Secret", f"{ns}/copy", {"stringData": {"a": kube.mint(f"{ns}/bot")}})
    helm("upgrade", "web", tmp_path, "-n", ns, kubeconfig=kube.sandbox.kubeconfig)
    assert kube.secret(f"{ns}/copy")["a"] == legacy

    kube.kubectl("annotate", "secret", "copy", "-n", ns, re.search(r"helm\.sh/\S+=keep", refused.stderr)[0])
    upgrade("")
    kube.kubectl(*refused.stderr.split("`")[1].split()[1:])
    kube.kubectl("apply", "-f", "-", stdin=run("adopt", "copy", "-n", ns).stdout)
    herd.wait_for(f"{ns}/copy", "Delivered")
    assert kube.uid("Secret", f"{ns}/copy") == uid


def test_the_reconciler_refuses_too(herd, kube, ns, legacy):
    kube.create("Secret", f"{ns}/empty", stringData={"other": legacy})
    before = kube.list("Secret", ns)
    for name, why in (("bot-token", "would kill"), ("empty", "holds no token")):
        secret = {"name": name, "adopt": True, "keys": {"token": "token"}}
        herd.declare(f"{ns}/{name}", serviceAccount={"name": "bot", "create": False}, secret=secret)
        assert why in condition(herd.wait_for(f"{ns}/{name}", "Conflict"))["message"]

    assert kube.list("Secret", ns) == before


@pytest.mark.slow
def test_adopt_refuses_with_the_reason(kube, ns, legacy, run):
    uid, issuer = kube.uid("ServiceAccount", f"{ns}/bot"), Issuer()
    kube.create("ServiceAccount", f"{ns}/second")
    owner = {"apiVersion": "v1", "kind": "ServiceAccount", "name": "bot", "uid": uid, "controller": True}
    nested = base64.b64encode(legacy.encode()).decode()
    cases = {
        "is immutable": ({}, {"t": legacy}, {"immutable": True}),
        "controlled by ServiceAccount bot": ({"ownerReferences": [owner]}, {"t": legacy}, {}),
        "no ServiceAccount token in any key": ({}, {"t": "hunter2"}, {}),
        "cannot be replaced": ({}, {"t": json.dumps({"auth": nested})}, {}),
        "--cluster NAME=KUBECONFIG": ({}, {"t": issuer.token()}, {}),
        "keys did not sign it": (
            {},
            {"t": legacy.rpartition(".")[0] + "." + kube.mint(f"{ns}/bot").rpartition(".")[2]},
            {},
        ),
        "choose with --key": ({}, {"a": legacy, "b": kube.mint(f"{ns}/second", audiences=["vault"])}, {}),
    }
    for index, (why, (metadata, data, fields)) in enumerate(cases.items()):
        kube.create("Secret", f"{ns}/s{index}", metadata, stringData=data, **fields)
        result = run("adopt", f"s{index}", "-n", ns)
        assert (result.returncode, result.stdout) == (1, "") and why in result.stderr, result.stderr
    assert "would kill" in run("adopt", f"{ns}/bot-token").stderr

    spec = yaml.safe_load(run("adopt", "secret", "s6", "-n", ns, "--key", "b", "--lifetime", "7d").stdout)[
        "spec"
    ]
    assert spec["token"] == {"lifetime": "168h", "audiences": ["vault"]}
    assert (spec["serviceAccount"]["name"], spec["secret"]["keys"]) == ("second", {"b": "token"})

    kube.create("ManagedToken", f"{ns}/s6", spec={})
    taken = run("adopt", "s6", "-n", ns, "--key", "a")
    assert (taken.returncode, taken.stdout) == (2, "") and "--name" in taken.stderr
    pasted = run("adopt", legacy)
    assert pasted.returncode == 2 and legacy not in pasted.stderr


@pytest.mark.slow
def test_adopt_says_when_the_account_is_gone_or_the_tokens_cluster_is_down(kube, ns, run, tmp_path):
    kube.create("ServiceAccount", f"{ns}/gone")
    kube.create("Secret", f"{ns}/orphan", stringData={"t": kube.mint(f"{ns}/gone")})
    kube.delete("ServiceAccount", f"{ns}/gone")
    orphan = run("adopt", "orphan", "-n", ns)
    assert orphan.returncode == 0 and "keeps its dead token until you make that again" in orphan.stderr

    kube.create("Secret", f"{ns}/edge", stringData={"t": Issuer().token()})
    with ReservedPort() as port:
        (tmp_path / "down").write_text(kubeconfig_text(f"https://127.0.0.1:{port}", kube.sandbox.ca_pem, "x"))
        down = run("adopt", "edge", "-n", ns, "--cluster", f"edge={tmp_path / 'down'}")
    assert (down.returncode, down.stdout) == (2, "") and re.search("on edge: .*refused", down.stderr)


@pytest.mark.slow
def test_retire_names_whatever_may_need_the_token(kube, ns, legacy, run, tmp_path):
    def retire(*arguments):
        result = run("retire", "bot-token", "-n", ns, "-o", "json", *arguments)
        labels = kube.get("Secret", f"{ns}/bot-token")["metadata"].get("labels", {})
        return result.returncode, LEGACY_INVALID in labels, json.loads(result.stdout)

    assert retire("--dry-run")[:2] == (0, False)
    tenant = author(kube, *((ns, verb, "secrets") for verb in ("get", "list", "patch")))
    status, retired, told = retire("--as", tenant.name)
    assert (status, retired) == (2, False) and told["skipped"]

    assert works(kube, legacy)
    status, retired, told = retire()
    assert (status, retired, told["usedLately"], told["copies"]) == (1, False, True, [])
    kube.patch("Secret", f"{ns}/bot-token", {"metadata": {"labels": {LAST_USED: "2020-01-01"}}})

    projected = {"name": "v", "projected": {"sources": [{"secret": {"name": "bot-token"}}]}}
    pod = {"serviceAccountName": "bot", "containers": [{"name": "it", "image": "it"}], "volumes": [projected]}
    kube.call("POST", f"/api/v1/namespaces/{ns}/pods", json={"metadata": {"name": "runner"}, "spec": pod})
    kube.create("ConfigMap", f"{kube.namespace()}/elsewhere", data={"env": f"TOKEN={legacy}"})
    (tmp_path / "ci.env").write_text(legacy)
    status, retired, told = retire("-f", tmp_path)
    assert (status, retired, told["usedLately"]) == (1, False, False)
    assert [each["kind"] for each in told["copies"]] == ["ConfigMap", "File"]
    assert [(each["kind"], each["name"]) for each in told["workloads"]] == [("Pod", "runner")]

    assert retire("--force")[:2] == (0, True)
    assert retire()[2]["outcome"] == "unchanged"


def test_a_secret_has_the_type_and_keys_that_its_reader_needs(herd, kube, ns, tmp_path):
    linkerd = "mirror.linkerd.io/remote-kubeconfig"
    keys = {"edge": "kubeconfig", "token": "token", "caBundle": "ca"}
    token = herd.ready(f"{ns}/app", secret={"type": linkerd, "keys": keys})

    data = kube.secret(f"{ns}/app-token")
    assert data.keys() == keys.keys() and data["caBundle"] == kube.sandbox.ca_pem
    assert kube.get("Secret", f"{ns}/app-token")["type"] == linkerd
    (tmp_path / "edge").write_text(data["edge"])
    assert f"{ns}:app" in kube.kubectl("auth", "whoami", kubeconfig=tmp_path / "edge").stdout

    herd.edit(f"{ns}/app", secret={"keys": {"token": None, "caBundle": None}})
    herd.wait_for(f"{ns}/app", "Delivered")
    herd.edit(f"{ns}/app", secret={"keys": None})
    assert herd.token(f"{ns}/app") == token


def test_a_push_secret_is_told_of_a_new_token_and_need_not_be_installed(herd, kube, ns):
    def rotate(value, old):
        kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"annotations": {"tokenherd.io/rotate": value}}})
        return herd.token(f"{ns}/app", other_than=old)

    second = rotate("1", herd.ready(f"{ns}/app", restart=[{"kind": "PushSecret", "name": "push"}]))

    kube.install_crd(PUSH_SECRETS)
    try:
        kube.create("PushSecret", f"{ns}/push", spec={"selector": {"secret": {"name": "app-token"}}})
        third = rotate("2", second)
        assert (
            claims(third)["jti"] in kube.get("PushSecret", f"{ns}/push")["metadata"]["annotations"].values()
        )
        assert herd.writes_since(herd.mark()) == []
    finally:
        kube.remove_crd("pushsecrets.external-secrets.io")


@pytest.mark.slow
def test_a_new_external_address_reaches_existing_secrets_around_the_same_token(herd, kube, ns):
    token, outside = herd.ready(f"{ns}/app"), "https://k8s.example.com:6443"
    herd.stop("reconciler")
    herd.start("reconciler", TOKENHERD_EXTERNAL_SERVER=outside)
    try:
        eventually(lambda: outside in kube.secret(f"{ns}/app-token")["kubeconfig"], "the external address")
        assert herd.token(f"{ns}/app") == token
    finally:
        herd.stop("reconciler")
        herd.start("reconciler")
