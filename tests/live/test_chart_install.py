"""helm against a real API server, with the pods that it makes run as processes."""

import json
import ssl
import subprocess

import nats
import pytest
from anyio import run

from tests.support.chart import CHART, helm, install, release
from tests.support.containers import Pods, secret, tls_files
from tests.support.herd import Herd, kubeconfig_text, tokenherd
from tests.support.kube import Kube
from tests.support.waiting import eventually
from tokenherd.bus.streams import AUDIT, CHANGES, JOURNAL, WORK
from tokenherd.sandbox import Sandbox
from tokenherd.sandbox.tools import ensure_helm

TLS = tls_files()


@pytest.fixture(scope="module")
def kube(tools):
    """A cluster that has never seen tokenherd."""
    with Sandbox(tools, nats=False) as sandbox:
        client = Kube(sandbox)
        client.create(
            "Namespace", "tokenherd", {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        )
        client.create("Secret", "tokenherd/tls", data=secret("tls", TLS)["data"])
        yield client


def admits(kube, spec):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "it"}, "spec": spec}
    return kube.call("POST", "/api/v1/namespaces/tokenherd/pods?dryRun=All", allow=(403,), json=pod)


def assert_restricted(kube, installed):
    workloads = [item["spec"] for item in installed if item["kind"] in ("Deployment", "StatefulSet")]
    assert len(workloads) == 3
    for workload in workloads:
        pod = workload["template"]["spec"]
        claims = [claim["metadata"]["name"] for claim in workload.get("volumeClaimTemplates", ())]
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
        pod = pod | {"volumes": [*pod.get("volumes", ()), *volumes]}
        eventually(lambda pod=pod: admits(kube, pod), "the pod to be admitted")
        assert not admits(kube, pod | {"securityContext": {}})


def start_services(pods, herd):
    services = [pods.start(service, herd.kubeconfig(service)) for service in ("watcher", "reconciler")]
    for service in services:
        service.wait_until(service.probes_pass, 60)


def test_no_values_work_an_upgrade_keeps_the_passwords_and_uninstalling_kills_nothing(kube):
    installed = install(kube)
    assert_restricted(kube, installed)
    with Herd(kube) as herd, Pods(installed) as pods:
        pods.start_nats()
        start_services(pods, herd)
        token = herd.ready("default/app", bindings=[{"clusterRole": "view"}])

        assert Pods(install(kube, logLevel="debug")).password("services") == pods.password("services")

        kept = tokenherd("audit", "-A", "-ojson", NATS_URL=pods.nats_url("audit", "audit")).stdout
        assert "io.tokenherd.token.issued.v1" in kept and token not in kept

        guard = kube.list("ValidatingAdmissionPolicyBinding")
        release(kube, "uninstall", "tokenherd")
        assert not kube.get("ClusterRole", "tokenherd-reconciler")
        assert guard and kube.list("ValidatingAdmissionPolicyBinding") == guard
        assert herd.token("default/app") == token and kube.accepts(token)


@pytest.mark.slow
def test_three_nats_servers_under_tls_lose_one_and_carry_on(kube):
    installed = install(kube, name="prod", nats={"replicas": 3, "tlsSecret": "tls"})
    assert_restricted(kube, installed)
    with Herd(kube) as herd, Pods(installed) as pods:
        servers, trusting = pods.start_nats(), ssl.create_default_context(cadata=TLS["ca.crt"])

        async def ask(action):
            async with await nats.connect(pods.nats_url("tokenherd", "services"), tls=trusting) as client:
                return await action(client.jetstream(timeout=30))

        def copies(name):
            cluster = run(ask, lambda js: js.stream_info(name)).cluster
            return 1 + sum(replica.current for replica in cluster.replicas or ())

        # The services make the other streams, and must add replicas to this one.
        run(ask, lambda js: js.add_stream(name=AUDIT, subjects=["tokenherd.audit.>"]))
        start_services(pods, herd)
        token = herd.ready("default/app")
        eventually(lambda: [copies(name) for name in (CHANGES, WORK, JOURNAL, AUDIT)] == [3] * 4, "replicas")

        leader = run(ask, lambda js: js.stream_info(JOURNAL)).cluster.leader
        next(server for server in servers if server.name == leader).stop()
        kube.delete("ServiceAccount", "default/app")

        eventually(lambda: kube.accepts(kube.secret("default/app-token")["token"]), "a new token", 90)
        assert not kube.accepts(token)
        assert not [key for key in ("services", "audit", "routes") if pods.password(key) in pods.logs()]


@pytest.mark.slow
def test_the_plain_yaml_makes_its_passwords_once_and_serves(kube, tmp_path):
    """Last in the file, since helm would not take these objects over."""
    helm("uninstall", "tokenherd", "--namespace=tokenherd", kubeconfig=kube.sandbox.kubeconfig)
    plain = subprocess.check_output([CHART.parent / "release/plain-yaml.sh", ensure_helm(), CHART], text=True)

    def apply():
        kube.kubectl("apply", "-f", "-", stdin=plain)
        job = json.loads(kube.kubectl("get", "jobs", "-ntokenherd", "-ojson").stdout)["items"][0]
        pod = job["spec"]["template"]["spec"]
        eventually(lambda: admits(kube, pod), "the Job's pod to be admitted")
        token = kube.mint(f"tokenherd/{pod['serviceAccountName']}")
        (tmp_path / "config").write_text(kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, token))
        done = tokenherd(*pod["containers"][0]["args"], KUBECONFIG=tmp_path / "config")
        assert done.returncode == 0, done.stderr
        return kube.secret("tokenherd/tokenherd-nats")

    passwords = apply()
    assert len(set(passwords.values())) == 3 and apply() == passwords

    kinds = "deployments,statefulsets,secrets,configmaps"
    installed = json.loads(kube.kubectl("get", kinds, "-ntokenherd", "-ojson").stdout)["items"]
    with Herd(kube) as herd, Pods(installed) as pods:
        pods.start_nats()
        start_services(pods, herd)
        assert kube.accepts(herd.ready("default/plain"))
