"""`usage` and `trim` on the real API server's own audit log."""

import json

import pytest
import requests
import yaml

from tests.support.herd import tokenherd
from tests.support.kube import RBAC, claims
from tests.support.waiting import eventually

APPLY = {"Content-Type": "application/apply-patch+yaml"}


def call(kube, token, method, path, headers=None, **options):
    headers = {"Authorization": f"Bearer {token}", "User-Agent": "app/1", **(headers or {})}
    with requests.Session() as http:
        http.trust_env, http.verify = False, kube.http.verify
        return http.request(
            method, kube.sandbox.server + path, headers=headers, timeout=30, **options
        ).status_code


def log_since(kube, mark, folder):
    (path := folder / "audit.log").write_text("\n".join(kube.requests_logged()[mark:]) + "\n")
    return path


def make_admin(kube, ns, token):
    role = {"apiGroup": RBAC.partition("/")[0], "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [{"kind": "ServiceAccount", "namespace": ns, "name": "app"}]
    kube.create("ClusterRoleBinding", ns, roleRef=role, subjects=subjects)
    eventually(lambda: kube.allows(token, "get", "secrets"), "the binding")


def test_each_token_is_told_apart_and_its_holders_are_pointed_out(kube, ns, tmp_path):
    mark, path = len(kube.requests_logged()), f"/api/v1/namespaces/{ns}/secrets"
    kube.create("ServiceAccount", f"{ns}/app")
    old = kube.mint(f"{ns}/app")
    new = kube.mint(f"{ns}/app")
    annotations = {"kubernetes.io/service-account.name": "app"}
    kube.create(
        "Secret", f"{ns}/legacy", {"annotations": annotations}, type="kubernetes.io/service-account-token"
    )
    legacy = eventually(lambda: kube.secret(f"{ns}/legacy").get("token"), "the legacy token")
    spoofed = {"Audit-ID": "chosen", "X-Forwarded-For": "203.0.113.9"}

    assert [call(kube, old, "GET", each, spoofed) for each in ("/version", "/version", path)] == [
        200,
        200,
        403,
    ]
    assert call(kube, new, "GET", "/version", {"User-Agent": "other/2"}) == 200
    eventually(lambda: call(kube, legacy, "GET", "/version", {"User-Agent": "old/0"}) == 200, "it to work")
    assert call(kube, old[:-4], "GET", path) == 401
    log = log_since(kube, mark, tmp_path)
    done = tokenherd("usage", "-n", ns, "-f", log, "-", "-o", "json", stdin=log.read_text())

    report, old_id = json.loads(done.stdout), claims(old)["jti"]
    assert [
        (each.get("tokenID") or each["secret"], each["requests"], each["denied"], each["addresses"])
        for each in report["tokens"]
    ] == [
        (old_id, 3, 1, ["127.0.0.1"]),
        (claims(new)["jti"], 1, 0, ["127.0.0.1"]),
        ("legacy", 1, 0, ["127.0.0.1"]),
    ]
    assert [(each["kind"], each["tokenID"]) for each in report["findings"] if "tokenID" in each] == [
        ("LikelyDeadToken", old_id),
        ("ReplacedToken", old_id),
    ]
    table = tokenherd("usage", "-f", log, "--token-id", f"JTI={old_id}").stdout
    assert "asked for this token" in table and f"list secrets {ns} 1 1" in " ".join(table.split())


def test_under_the_trimmed_role_the_same_requests_pass_and_no_others(kube, ns, tmp_path):
    other, third = kube.namespace(), kube.namespace()
    kube.create("ServiceAccount", f"{ns}/app")
    token = kube.mint(f"{ns}/app")
    make_admin(kube, ns, token)
    maps, named = f"/api/v1/namespaces/{ns}/configmaps", {"fieldSelector": "metadata.name=one"}
    applied = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "two"}}
    used = [
        ("POST", f"/api/v1/namespaces/{other}/configmaps", {"json": {"metadata": {"generateName": "x-"}}}),
        ("PATCH", f"{maps}/two?fieldManager=app", {"data": json.dumps(applied), "headers": APPLY}),
        ("DELETE", f"{maps}/two", {}),
        (
            "POST",
            f"/apis/{RBAC}/clusterroles",
            {"json": {"metadata": {"generateName": "x", "namespace": ns}}},
        ),
        ("GET", f"{maps}/one", {}),
        ("GET", maps, {"params": named}),
        *(("GET", f"/api/v1/namespaces/{each}/pods", {}) for each in (ns, other)),
        ("GET", f"/api/v1/namespaces/{ns}/pods/web/log", {}),
        ("GET", f"/apis/apps/v1/namespaces/{ns}/deployments?watch=1&timeoutSeconds=1&resourceVersion=0", {}),
        ("POST", f"/api/v1/namespaces/{ns}/serviceaccounts/app/token", {"json": {}}),
        ("GET", f"/api/v1/namespaces/{other}", {}),
        ("GET", "/api/v1/nodes", {}),
        ("GET", "/apis/apps/v1", {}),
        ("GET", "/healthz/ping", {}),
        ("GET", "/version", {"headers": {"Impersonate-User": "bob", "Impersonate-Group": "ops"}}),
        ("GET", "/version", {"headers": {"Impersonate-User": f"system:serviceaccount:{other}:default"}}),
    ]
    unused = [
        ("GET", "/api/v1/pods", {}),
        ("GET", f"/api/v1/namespaces/{third}/pods", {}),
        ("GET", f"/api/v1/namespaces/{third}", {}),
        ("GET", f"/api/v1/namespaces/{ns}/pods/web", {}),
        ("DELETE", f"/api/v1/namespaces/{ns}/pods/web", {}),
        ("GET", maps, {}),
        ("GET", f"{maps}/three", {}),
        ("POST", maps, {"json": {"metadata": {"name": "three"}}}),
        ("GET", f"/api/v1/namespaces/{ns}/secrets", {}),
        ("GET", "/metrics", {}),
        ("GET", "/version", {"headers": {"Impersonate-User": "alice"}}),
    ]
    mark = len(kube.requests_logged())
    before = [call(kube, token, method, path, **options) for method, path, options in used]
    assert 403 not in before
    call(kube, token, "GET", f"/api/v1/namespaces/{ns}/*")
    log = log_since(kube, mark, tmp_path)

    done = tokenherd("trim", "--service-account", f"{ns}/app", "-f", log, KUBECONFIG=kube.sandbox.kubeconfig)

    assert "do anything (as cluster-admin)" in done.stderr.splitlines()[2], done.stderr
    assert all(each in done.stderr for each in (f"ClusterRoleBinding {ns}", "short", "bind and escalate"))
    kube.kubectl("apply", "-f", "-", stdin=done.stdout)
    kube.delete("ClusterRoleBinding", ns)
    eventually(lambda: not kube.allows(token, "get", "secrets"), "the binding to go")
    assert [call(kube, token, method, path, **options) for method, path, options in used] == before
    assert {call(kube, token, method, path, **options) for method, path, options in unused} == {403}
    offline = tokenherd("trim", "--service-account", f"{ns}/app", "-f", log, KUBECONFIG=tmp_path / "none")
    assert (offline.returncode, offline.stdout) == (0, done.stdout)
    assert tokenherd("trim", "--service-account", f"{ns}/absent", "-f", log).returncode == 1


@pytest.mark.slow
def test_a_managed_token_gets_new_rules_and_bindings(herd, kube, ns, tmp_path):
    other = kube.namespace()
    token = herd.ready(f"{ns}/app", bindings=[{"clusterRole": "cluster-admin", "clusterWide": True}])
    eventually(lambda: kube.allows(token, "get", "secrets"), "the binding")
    used = [
        f"/api/v1/namespaces/{ns}/pods",
        f"/api/v1/namespaces/{other}/configmaps",
        "/api/v1/nodes",
        "/healthz/ping",
    ]
    mark = len(kube.requests_logged())
    assert {call(kube, token, "GET", path) for path in used} == {200}

    done = tokenherd(
        "trim", "app", "-n", ns, "-f", log_since(kube, mark, tmp_path), KUBECONFIG=kube.sandbox.kubeconfig
    )

    assert "do anything" in done.stderr and "keeps its rights" not in done.stderr
    herd.edit(f"{ns}/app", **yaml.safe_load(done.stdout)["spec"])
    assert herd.token(f"{ns}/app") == token
    eventually(lambda: not kube.allows(token, "list", "pods", other), "the old binding to go")
    eventually(lambda: {call(kube, token, "GET", path) for path in used} == {200}, "the new grants")
