"""The services as processes: starting, waiting, stopping, and the ways to reach a cluster."""

import os
import re
import socket

import psutil
import pytest
import yaml

from tests.support.herd import Herd, install, tokenherd
from tests.support.kube import Kube, claims
from tests.support.waiting import eventually
from tokenherd.sandbox import Sandbox
from tokenherd.sandbox.certificates import Authority

STOP_SECONDS = 5


def admin_kubeconfig(kube, path, **cluster):
    config = yaml.safe_load(kube.sandbox.kubeconfig.read_text())
    entry = config["clusters"][0]
    entry["cluster"] = {key: value for key, value in (entry["cluster"] | cluster).items() if value}
    path.write_text(yaml.safe_dump(config))
    return path


def delivered_cluster(kube, secret):
    return yaml.safe_load(kube.secret(secret)["kubeconfig"])["clusters"][0]["cluster"]


def test_run_needs_only_a_kubeconfig_and_keeps_its_nats_private(own_herd, kube, ns, tmp_path):
    herd = own_herd
    path = f"{kube.sandbox.tools.nats_server.parent}{os.pathsep}{os.environ['PATH']}"
    settings = {
        "KUBECONFIG": kube.sandbox.kubeconfig,
        "NATS_URL": None,
        "TOKENHERD_STATE_DIR": tmp_path,
        "PATH": path,
    }
    run = herd.start("run", TOKENHERD_LISTEN=None, **settings)

    assert kube.accepts(herd.ready(f"{ns}/app"))
    process = psutil.Process(run.pid)
    (nats,) = (child for child in process.children() if child.name() == "nats-server")
    assert not [found for found in process.net_connections() if found.status == "LISTEN"]
    (address,) = (found.laddr for found in nats.net_connections() if found.status == "LISTEN")
    assert address.ip == "127.0.0.1"
    with socket.create_connection(address) as stranger:
        assert b'"auth_required":true' in stranger.recv(4096)
    assert f":{address.port}" not in str(herd.start("reconciler", **settings).said("waiting for NATS"))
    assert run.stop(STOP_SECONDS) == 0
    assert not nats.is_running()


@pytest.mark.slow
def test_it_waits_for_servers_that_are_not_up_and_rides_out_their_restarts(tools):
    with Sandbox(tools, nats=False, controller_manager=False) as sandbox:
        kube = Kube(sandbox)
        install(kube)
        with Herd(kube) as herd:
            configs = {service: herd.kubeconfig(service) for service in ("reconciler", "watcher")}
            herd.declare("default/app")
            sandbox.stop_apiserver()
            herd.nats.stop()
            services = [herd.launch(service, KUBECONFIG=config) for service, config in configs.items()]

            for service in services:
                line = service.wait_to_say(f"waiting for NATS at nats://127.0.0.1:{herd.nats.port}")
                assert line["why"] == "connection refused"
            herd.nats.start()
            for service in services:
                why = service.wait_to_say("waiting for the API server")["why"]
                assert why == f"cannot reach the API server at {sandbox.server}: connection refused"
                assert service.fetch("/healthz").ok
                assert why in service.fetch("/readyz").text and not service.fetch("/readyz").ok
            sandbox.start_apiserver()
            token = herd.token("default/app")
            eventually(lambda: all(service.fetch("/readyz").ok for service in services), "readiness")

            sandbox.stop_apiserver()
            sandbox.start_apiserver()
            kube.delete("ServiceAccount", "default/app")
            assert kube.accepts(herd.token("default/app", other_than=token))


@pytest.mark.slow
def test_with_a_capped_token_life_and_no_controller_manager(tools):
    flags = ["--service-account-max-token-expiration=1h"]
    with Sandbox(
        tools, nats=False, controller_manager=False, audit_log=True, apiserver_flags=flags
    ) as sandbox:
        kube = Kube(sandbox)
        install(kube)
        with Herd(kube) as herd:
            herd.start()
            home, away = kube.namespace(), kube.namespace()
            token = herd.ready(f"{home}/app", token={"lifetime": "8760h"}, bindings=[{"clusterRole": "view"}])
            assert claims(token)["exp"] - claims(token)["iat"] == 3600
            herd.stop()
            herd.start()
            assert [write for write in herd.writes_since(0) if write.endswith("/token")] == [
                f"create /api/v1/namespaces/{home}/serviceaccounts/app/token"
            ]

            kube.delete("ManagedToken", f"{home}/app")
            eventually(lambda: not kube.managed(home), "removal without a garbage collector")
            assert not kube.accepts(token)

            # Here a namespace stays terminating for ever, with its owner still in it.
            token = herd.ready(f"{home}/app", serviceAccount={"namespace": away})
            herd.settle()
            kube.delete("Namespace", home)
            herd.wait_for(f"{home}/app", "NamespaceNotFound")
            assert not kube.managed(home) and not kube.managed(away) and not kube.accepts(token)


@pytest.mark.slow
def test_sigterm_ends_a_service_in_time_with_a_silent_collector_and_a_paused_nats(own_herd, ns):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        services = own_herd.start(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}")
        own_herd.ready(f"{ns}/app")
        psutil.Process(own_herd.nats.process.pid).suspend()

        assert [service.stop(STOP_SECONDS) for service in services] == [0, 0]
    assert all(service.said("stopped") for service in services)


@pytest.mark.slow
def test_in_a_pod_it_follows_its_token_file_and_a_new_ca(own_herd, kube, ns, tmp_path):
    herd, account = own_herd, "tokenherd/tokenherd-reconciler"
    anchor = kube.create("Secret", f"tokenherd/{ns}")["metadata"]
    bound = {"apiVersion": "v1", "kind": "Secret", "name": anchor["name"], "uid": anchor["uid"]}
    (tmp_path / "token").write_text(kube.mint(account, boundObjectRef=bound))
    (tmp_path / "ca.crt").write_text(kube.sandbox.ca_pem)
    herd.start("watcher")
    herd.start(
        "reconciler",
        KUBECONFIG=None,
        KUBERNETES_SERVICE_HOST="127.0.0.1",
        KUBERNETES_SERVICE_PORT=kube.sandbox.server.rpartition(":")[2],
        TOKENHERD_SERVICEACCOUNT_DIR=tmp_path,
    )
    token = herd.ready(f"{ns}/app")
    assert delivered_cluster(kube, f"{ns}/app-token")["server"] == "https://kubernetes.default.svc"

    rotated, bundle = kube.mint(account), kube.sandbox.ca_pem + Authority().pem
    for name, text in (("token", rotated), ("ca.crt", bundle)):
        (tmp_path / "next").write_text(text)
        (tmp_path / "next").rename(tmp_path / name)
    kube.delete("Secret", f"tokenherd/{ns}")

    eventually(lambda: kube.secret(f"{ns}/app-token")["ca.crt"] == bundle, "the new CA")
    assert herd.token(f"{ns}/app") == token
    assert claims(rotated)["jti"] in str(herd.requests()[0])


@pytest.mark.slow
def test_a_secret_skips_verification_only_where_tokenherd_itself_does(own_herd, kube, ns, tmp_path):
    herd = own_herd
    skipping = {"certificate-authority-data": None, "insecure-skip-tls-verify": True}
    herd.start(KUBECONFIG=admin_kubeconfig(kube, tmp_path / "insecure", **skipping))
    herd.ready(f"{ns}/same")
    herd.ready(f"{ns}/elsewhere", secret={"server": "https://k8s.example.com"})
    herd.ready(f"{ns}/pinned", secret={"caBundle": kube.sandbox.ca_pem})

    assert delivered_cluster(kube, f"{ns}/same-token")["insecure-skip-tls-verify"] is True
    assert delivered_cluster(kube, f"{ns}/elsewhere-token") == {"server": "https://k8s.example.com"}
    assert delivered_cluster(kube, f"{ns}/pinned-token").keys() == {"server", "certificate-authority-data"}

    herd.stop("reconciler")
    naming = {"tls-server-name": "kubernetes.default.svc"}
    herd.start("reconciler", KUBECONFIG=admin_kubeconfig(kube, tmp_path / "secure", **naming))
    wanted = {"server", "certificate-authority-data", "tls-server-name"}
    eventually(lambda: delivered_cluster(kube, f"{ns}/same-token").keys() == wanted, "a verifying kubeconfig")


@pytest.mark.slow
def test_a_right_that_is_missing_is_named_in_the_status(own_herd, kube, ns, tmp_path):
    kube.create("ServiceAccount", f"{ns}/weak")
    rules = [{"apiGroups": ["tokenherd.io"], "resources": ["*"], "verbs": ["*"]}]
    kube.create("Role", f"{ns}/weak", rules=rules)
    kube.kubectl("create", "rolebinding", "weak", "-n", ns, "--role=weak", f"--serviceaccount={ns}:weak")
    config = yaml.safe_load(kube.sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": kube.mint(f"{ns}/weak")}
    (tmp_path / "weak").write_text(yaml.safe_dump(config))
    own_herd.start("watcher")
    own_herd.start("reconciler", KUBECONFIG=tmp_path / "weak", TOKENHERD_NO_GUARD="true")

    own_herd.declare(f"{ns}/app")

    assert "is forbidden" in own_herd.wait_for(f"{ns}/app", "Forbidden")["status"]["conditions"][0]["message"]


@pytest.mark.slow
def test_two_installations_cannot_share_a_nats_account(own_herd, kube):
    own_herd.start("watcher")

    result = tokenherd(
        "watcher", "--name", "other", NATS_URL=own_herd.nats.url, KUBECONFIG=kube.sandbox.kubeconfig
    )

    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith(
        "error: this NATS account serves the installation 'default'"
    )


def test_a_wrong_nats_password_is_said_and_not_shown(own_herd):
    watcher = own_herd.launch("watcher", NATS_URL=f"nats://tokenherd:hunter2@127.0.0.1:{own_herd.nats.port}")

    # The server's refusal and its hanging up race each other.
    assert re.search(
        "Authorization Violation|refuses a login", watcher.wait_to_say("waiting for NATS")["why"]
    )
    assert "hunter2" not in watcher.log.read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--name", "Not.Valid"], "--name must be"),
        (["watcher", "--source", "managedtoken,nope"], "unknown source 'nope'"),
        (["reconciler", "--listen", "8080"], "--listen must be HOST:PORT"),
        (["reconciler", "--claim", "1d"], "--claim: '1d' is not a duration"),
        (["watcher", "--kubeconfig", "absent"], "there is no kubeconfig at absent"),
        (["watcher", "--nats", "http://user:hunter2@127.0.0.1"], "NATS_URL must be like"),
        (["run", "--cluster", "edge=x"], "other clusters need --name"),
        (["run", "--name", "hub", "--cluster", "edge"], "--cluster must be NAME=KUBECONFIG_PATH"),
        (
            ["run", "--name", "hub", "--cluster", "a=x", "--cluster", "B=y"],
            "--cluster must be NAME=KUBECONFIG_PATH",
        ),
        (["run", "--name", "hub", "--cluster", "local=x"], "--cluster: the name local is taken"),
        (["run", "--name", "hub", "--cluster", "edge=my folder/x"], "there is no kubeconfig at my folder/x"),
        (["watcher", "--nope"], "No such option"),
    ],
    ids=lambda value: value[1] if isinstance(value, list) else "",
)
def test_a_bad_setting_gets_one_line_that_names_it(sandbox, arguments, cause):
    result = tokenherd(*arguments, KUBECONFIG=sandbox.kubeconfig)

    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert result.stderr.startswith(f"error: {cause}") and "hunter2" not in result.stderr
