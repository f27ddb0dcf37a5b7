"""The control plane, as a test or the demo uses it."""

import base64
import http.client
import json
import socket
import ssl
import stat
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.waiting import eventually
from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox import Sandbox


def kubectl(sandbox, *arguments, stdin=None):
    argv = [
        sandbox.tools.kubectl,
        "--kubeconfig",
        sandbox.kubeconfig,
        "--cache-dir",
        sandbox.folder / "kubectl",
    ]
    return subprocess.run(
        [*argv, *arguments], input=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def strict_tls(sandbox):
    tls = ssl.create_default_context(cadata=sandbox.ca_pem)
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    return tls


def status_of(sandbox, path, tls):
    with closing(http.client.HTTPSConnection(urlsplit(sandbox.server).netloc, context=tls)) as api:
        api.request("GET", path)
        return api.getresponse().status


def listening_addresses(process):
    sockets = psutil.Process(process.pid).net_connections()
    return [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]


def test_servers_listen_on_loopback_only_and_etcd_on_no_port(sandbox, nats_server):
    assert {name: listening_addresses(process) for name, process in sandbox.processes.items()} == {
        "etcd": [],
        "kube-apiserver": ["127.0.0.1"],
        "kube-controller-manager": [],
    }
    assert listening_addresses(nats_server.process) == ["127.0.0.1"]


def test_the_folder_and_its_credentials_are_private(sandbox):
    assert stat.S_IMODE(sandbox.folder.stat().st_mode) == 0o700
    assert stat.S_IMODE(sandbox.kubeconfig.stat().st_mode) == 0o600


def test_rbac_decides_what_a_client_certificate_may_do(sandbox, tmp_path):
    (tmp_path / "client.pem").write_text("".join(sandbox.issue_client_certificate("ada", ["auditors"])))
    tls = strict_tls(sandbox)
    tls.load_cert_chain(tmp_path / "client.pem")
    kubectl(sandbox, "create", "namespace", "sandbox-rbac")
    path = "/api/v1/namespaces/sandbox-rbac/configmaps"
    assert status_of(sandbox, path, tls) == 403

    kubectl(
        sandbox, "-n", "sandbox-rbac", "create", "rolebinding", "a", "--clusterrole=view", "--group=auditors"
    )

    eventually(lambda: status_of(sandbox, path, tls) == 200, "the group's binding to act")

    def audited():
        lines = sandbox.audit_log.read_text().split("\n")[:-1]
        events = [json.loads(line) for line in lines if '"ada"' in line and path in line]
        return {event["responseStatus"]["code"] for event in events} == {403, 200}

    eventually(audited, "both answers in the audit log")


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "kubernetes.default.svc"])
def test_the_serving_certificate_passes_strict_verification(sandbox, name):
    with socket.create_connection(("127.0.0.1", urlsplit(sandbox.server).port)) as plain:
        strict_tls(sandbox).wrap_socket(plain, server_hostname=name).close()


@pytest.mark.slow
def test_controllers_fill_legacy_tokens_collect_garbage_and_delete_namespaces(sandbox):
    def run(*arguments, stdin=None):
        return kubectl(sandbox, "-n", "sandbox-controllers", *arguments, stdin=stdin)

    run("create", "namespace", "sandbox-controllers")
    run("create", "serviceaccount", "robot")
    uid = run("create", "configmap", "owner", "-o=jsonpath={.metadata.uid}")
    metadata = {
        "name": "legacy",
        "annotations": {"kubernetes.io/service-account.name": "robot"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}],
    }
    secret = {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token"}
    run("create", "-f-", stdin=json.dumps({**secret, "metadata": metadata}))
    ca = eventually(lambda: run("get", "secret/legacy", r"-o=jsonpath={.data.ca\.crt}"), "the legacy token")
    assert base64.b64decode(ca).decode() == sandbox.ca_pem

    run("delete", "configmap/owner")
    eventually(lambda: not run("get", "secrets", "-o=name"), "the garbage collector")

    run("delete", "namespace/sandbox-controllers", "--timeout=60s")


def test_a_failure_to_start_names_the_cause_and_leaves_nothing(tools):
    before = set(psutil.Process().children())
    sandbox = Sandbox(tools, apiserver_flags=["--no-such-flag"])

    with (
        pytest.raises(TokenherdError, match=r"kube-apiserver exited .*unknown flag: --no-such-flag"),
        sandbox,
    ):
        pass

    assert set(psutil.Process().children()) <= before
    assert not sandbox.folder.exists()
