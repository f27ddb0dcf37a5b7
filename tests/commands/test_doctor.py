"""`tokenherd doctor`, and reaching the chart's NATS from outside the cluster.

The chart's pods run as processes. The API server is real, and a stand-in for a kubelet forwards the port.
"""

import json
import subprocess
import sys

import pytest

from tests.commands.conftest import HUB
from tests.consumers.conftest import Result
from tests.support.chart import CHART, helm, pick
from tests.support.containers import Pods, secret, tls_files
from tests.support.guard import allow
from tests.support.herd import TOKENHERD, Herd, kubeconfig_text
from tests.support.kube import Kube, claims
from tests.support.kubelet import node
from tests.support.waiting import eventually
from tokenherd.cli.doctor import installed, nats
from tokenherd.cli.doctor.findings import clock_finding
from tokenherd.sandbox import Child, Sandbox


def troubles(result):
    """By check, what is not ok. All of it comes with a fix."""
    found = [each for each in result.json if each["state"] != "ok"]
    assert all(each["fix"] for each in found)
    assert result.status == any(each["state"] == "failed" for each in found)
    by_check = {}
    for each in found:
        by_check[each["check"]] = by_check.get(each["check"], "") + "{state}: {message} {fix} ".format(**each)
    return by_check


@pytest.mark.parametrize(
    ("version", "state"),
    [
        ("2.8.4", "failed"),
        ("2.9.10", "ok"),
        ("2.10.19", "ok"),
        ("2.10.20", "warning"),
        ("2.10.22", "warning"),
        ("2.10.23", "ok"),
    ],
)
def test_nats_versions(version, state):
    assert nats.version_finding(version, "here").state == state


@pytest.mark.parametrize(("version", "state"), [("v1.29.15-eks-1", "failed"), ("v1.30.0+k3s1", "ok")])
def test_kubernetes_versions(version, state):
    assert installed.version_finding(version, "here").state == state


@pytest.mark.parametrize(("ahead", "state"), [(-4, "ok"), (20, "warning"), (-90, "failed")])
def test_clocks(ahead, state):
    assert clock_finding("It", ahead).state == state


def test_a_healthy_installation_passes_and_only_a_trial_writes(tokenherd, herd, kube, ns):
    mark = len(kube.requests_logged())
    done = tokenherd("doctor", "-ojson", **HUB)

    assert troubles(done) == {}
    assert {each["check"] for each in done.json} >= {
        "crd",
        "guard",
        "rights",
        "nats",
        "services",
        "clusters",
        "clocks",
    }
    ours = [
        each
        for each in map(json.loads, kube.requests_logged()[mark:])
        if each.get("userAgent") == "tokenherd"
    ]
    assert {
        each["objectRef"]["resource"] for each in ours if each["verb"] not in ("get", "list", "watch")
    } == {"subjectaccessreviews"}

    assert "accepted as system:serviceaccount:" in tokenherd("doctor", "--trial", "-n", ns, **HUB).out
    assert kube.list("ManagedToken", ns) == []


def test_a_check_that_the_caller_may_not_make_is_skipped(tokenherd):
    done = tokenherd("doctor", "-ojson", "--as=nobody", **HUB)

    assert done.status == 0
    assert {check for check, text in troubles(done).items() if text.startswith("skipped")} == {
        "crd",
        "guard",
        "services",
        "tokens",
        "clusters",
    }


@pytest.mark.slow
def test_clusters_clocks_and_stopped_services_are_found(tokenherd, herd, kube, ns, environment):
    kube.create("ServiceAccount", f"{ns}/weak")
    kubeconfigs = {
        "weak": kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, kube.mint(f"{ns}/weak")),
        "torn": "{",
    }
    for name, text in kubeconfigs.items():
        kube.create(
            "Secret",
            f"tokenherd/{name}",
            {"labels": {"tokenherd.io/cluster": name}},
            stringData={"kubeconfig": text},
        )
    herd.declare(f"{ns}/app", cluster="nowhere")
    herd.wait_for(f"{ns}/app", "ClusterUnknown")
    herd.stop("watcher")
    fast_clock = (
        "import time, tokenherd.cli as cli; now = time.time; time.time = lambda: now() + 300; cli.main()"
    )
    command = [sys.executable, "-c", fast_clock, "doctor", "-ojson", "--trial", "--timeout=1s", "-n", ns]
    done = subprocess.run(command, env=environment | HUB, capture_output=True, text=True)
    for name in kubeconfigs:
        kube.delete("Secret", f"tokenherd/{name}")
    found = troubles(Result(done.returncode, done.stdout, done.stderr))

    assert found.keys() == {"clusters", "clocks", "services", "tokens", "trial"}
    assert all(
        text in found["clusters"]
        for text in ("On weak, tokenherd lacks", "torn cannot be used", "nowhere is not known")
    )
    assert "ahead of the API server" in found["clocks"] and "NATS" not in found["clocks"]
    assert "No watcher" in found["services"] and "No reconciler" not in found["services"]
    herd.stop()
    assert "No reconciler" in troubles(tokenherd("doctor", "-ojson", **HUB))["services"]
    assert "serves the installation 'hub'" in troubles(tokenherd("doctor", "-ojson"))["nats"]


@pytest.fixture(scope="module")
def fresh(tools):
    with Sandbox(tools, nats=False) as sandbox:
        yield Kube(sandbox)


@pytest.mark.slow
def test_the_charts_installation_from_a_laptop(fresh, tokenherd, environment, tmp_path):
    kube, home = fresh, "platform"
    laptop = {"KUBECONFIG": kube.sandbox.kubeconfig, "NATS_URL": None}
    kube.create("Namespace", home)
    kube.create("Secret", f"{home}/tls", data=secret("tls", tls_files(f"tokenherd-nats.{home}.svc"))["data"])

    def upgrade():
        values = {"name": "prod", "nats": {"tlsSecret": "tls"}}
        done = helm(
            "upgrade",
            "--install",
            "tokenherd",
            CHART,
            "-n",
            home,
            values=values,
            kubeconfig=kube.sandbox.kubeconfig,
        )
        assert done.returncode == 0, done.stderr

    def add_pod(namespace):
        template = pick(manifests, "StatefulSet")["spec"]["template"]
        template["spec"]["volumes"] = [
            each for each in template["spec"]["volumes"] if each["name"] != "data"
        ] + [{"name": "data", "emptyDir": {}}]
        pod = {
            "metadata": template["metadata"] | {"name": "tokenherd-nats-0"},
            "spec": template["spec"] | {"nodeName": "it"},
        }
        eventually(lambda: kube.call("POST", f"/api/v1/namespaces/{namespace}/pods", json=pod), "the pod")

    upgrade()
    manifests = json.loads(kube.kubectl("get", "deploy,sts,secret,cm", "-n", home, "-ojson").stdout)["items"]
    add_pod(home)
    add_pod(kube.namespace())  # A tenant's look-alike, which the stand-in has no port for.
    with Pods(manifests) as pods, Herd(kube) as herd:
        (server,) = pods.start_nats()
        for service in ("watcher", "reconciler"):
            login = tmp_path / service
            login.write_text(
                kubeconfig_text(
                    kube.sandbox.server, kube.sandbox.ca_pem, kube.mint(f"{home}/tokenherd-{service}")
                )
            )
            running = pods.start(service, str(login))
            running.wait_until(running.probes_pass, 60)
            replicas = pick(manifests, "Deployment", service)["spec"]["replicas"]
            kube.patch(
                "Deployment",
                f"{home}/tokenherd-{service}",
                {"status": {"replicas": replicas, "readyReplicas": replicas}},
                "/status",
            )
        first = claims(herd.ready("default/app"))["jti"]

        with node(kube, "it", {(home, "tokenherd-nats-0", 4222): pods.nats_ports[0]}):
            assert first in tokenherd("history", "app", **laptop).out
            assert troubles(tokenherd("doctor", "-ojson", **laptop)) == {}

            allow(kube, "reader", (home, "list", "pods"), (home, "get", "secrets"))
            reading = ("audit", "--as", "reader", "--own-namespace", home)
            assert "get and create on pods/portforward" in tokenherd(*reading, **laptop).err
            allow(kube, "reader", (home, "get", "pods/portforward"), (home, "create", "pods/portforward"))
            assert first in tokenherd(*reading, **laptop).out

            env = {key: str(value) for key, value in (environment | laptop).items() if value}
            following = Child(
                [*TOKENHERD, "audit", "-w", "-ojson"], log=tmp_path / "log", env=env, name="audit"
            )
            pods.callback(following.kill)
            following.wait_until(lambda: first in following.log.read_text(), 30)

            def follows_a_rotation():
                new = tokenherd("rotate", "app", "-ojson", **laptop).json[0]["tokenID"]
                following.wait_until(lambda: new in following.log.read_text(), 30)

            follows_a_rotation()
            server.stop()
            pods.start_nats_pod("tokenherd-nats-0")
            follows_a_rotation()
            assert following.stop() == 0 and pods.password("audit") not in following.log.read_text()

            kube.delete("ValidatingAdmissionPolicyBinding", "tokenherd-managedtoken-roles")
            kube.delete("ClusterRoleBinding", "tokenherd-watcher")
            kube.patch(
                "Deployment", f"{home}/tokenherd-reconciler", {"status": {"readyReplicas": 0}}, "/status"
            )
            older = [
                {
                    "op": "remove",
                    "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/restart",
                }
            ]
            kube.kubectl("patch", "crd", "managedtokens.tokenherd.io", "--type=json", "-p", json.dumps(older))
            found = troubles(tokenherd("doctor", "-ojson", **laptop))
            assert "lacks spec.restart" in found["crd"] and "is missing" in found["guard"]
            assert "tokenherd-watcher lacks" in found["rights"] and "0 of 2 pods" in found["services"]

            (fix,) = {" ".join(found[check].split("`")[1:4:2]) for check in ("crd", "guard", "rights")}
            done = helm(*fix.replace("CHART", str(CHART)).split()[1:], kubeconfig=kube.sandbox.kubeconfig)
            assert done.returncode == 0, done.stderr
            assert troubles(tokenherd("doctor", "-ojson", **laptop)).keys() == {"services"}
