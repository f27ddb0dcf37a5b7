"""The chart's webhook. No test writes a ManagedToken while it is on: the sandbox cannot route a Service."""

import base64
import json

import pytest
import urllib3

from tests.support.chart import CHART, helm, pick, render
from tests.support.containers import Pods
from tests.support.guard import BINDING, POLICY
from tests.support.herd import Herd
from tests.support.kube import Kube
from tests.support.waiting import eventually
from tests.support.webhook import review_of
from tokenherd.manifests.admission import guard_for
from tokenherd.manifests.admission.policy import WEBHOOK, flaw_in
from tokenherd.manifests.admission.webhook import validating_configuration
from tokenherd.sandbox import Sandbox

ON = {"enabled": True}


def environment_of(manifests, service):
    (container,) = pick(manifests, "Deployment", service)["spec"]["template"]["spec"]["containers"]
    return {each["name"]: each.get("value") for each in container["env"]}


def test_with_cert_manager_and_limits():
    limits = {"maxLifetime": "7d", "allowNoEndDate": False, "exemptNamespaces": ["a", "b"]}
    manifests = render(webhook=ON | {"certManager": True}, limits=limits)

    certificate, pods = (
        pick(manifests, "Certificate", "-webhook"),
        pick(manifests, "Deployment", "webhook")["spec"],
    )
    assert certificate["spec"]["dnsNames"] == ["tokenherd-webhook.tokenherd.svc"]
    (volume,) = pods["template"]["spec"]["volumes"]
    assert (pods["replicas"], volume["secret"]["secretName"]) == (2, certificate["spec"]["secretName"])
    assert pick(manifests, "PodDisruptionBudget", "webhook")
    for kind in (WEBHOOK, "MutatingWebhookConfiguration"):
        configuration = pick(manifests, kind)
        injected = configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
        assert injected == "tokenherd/tokenherd-webhook"
        assert "caBundle" not in configuration["webhooks"][0]["clientConfig"]
    expected = {"MAX_LIFETIME": "7d", "ALLOW_NO_END_DATE": "false", "EXEMPT_NAMESPACES": "a,b"}
    for service in ("webhook", "reconciler"):
        environment = environment_of(manifests, service)
        assert {name: environment[f"TOKENHERD_{name}"] for name in expected} == expected
    assert not [name for name in environment_of(manifests, "webhook") if "NATS" in name]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"limits": {"allowLegacyTokens": False}}, "limits needs webhook.enabled"),
        ({"webhook": ON | {"certManager": True}, "guard": False}, "webhook.enabled needs the guard"),
    ],
)
def test_a_mistake_is_named(values, cause):
    assert cause in helm("template", CHART, values=values).stderr


@pytest.mark.slow
def test_helm_turns_it_on_keeps_its_certificate_and_turns_it_off(tools):
    def upgrade(**values):
        arguments = ("upgrade", "--install", "tokenherd", CHART, "--namespace=tokenherd")
        done = helm(*arguments, values=values, kubeconfig=sandbox.kubeconfig)
        assert done.returncode == 0, done.stderr
        kinds = f"deployments,secrets,{POLICY},{BINDING},{WEBHOOK},MutatingWebhookConfiguration"
        return json.loads(kube.kubectl("get", kinds, "-ntokenherd", "-ojson").stdout)["items"]

    def assert_guard(installed, expected):
        for each in expected:
            found = pick(installed, each["kind"], each["metadata"]["name"])
            assert flaw_in(found, each) == ""
            assert ("paramRef" in found.get("spec", {})) == ("paramRef" in each.get("spec", {}))

    with Sandbox(tools, nats=False) as sandbox:
        kube = Kube(sandbox)
        kube.create(
            "Namespace", "tokenherd", {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        )
        upgrade()
        first = pick(upgrade(webhook=ON), WEBHOOK)
        installed = upgrade(webhook=ON, limits={"maxLifetime": "8h"})
        assert pick(installed, WEBHOOK)["metadata"]["resourceVersion"] == first["metadata"]["resourceVersion"]
        assert_guard(installed, [*guard_for(["managedtoken"], webhook=True), validating_configuration()])
        pod = pick(installed, "Deployment", "webhook")["spec"]["template"]["spec"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "it"}, "spec": pod}
        eventually(
            lambda: kube.call("POST", "/api/v1/namespaces/tokenherd/pods?dryRun=All", json=pod), "the pod"
        )

        reached = first["webhooks"][0]["clientConfig"]
        with Herd(kube) as herd, Pods(installed) as pods:
            port = pods.port()
            webhook = pods.start("webhook", herd.kubeconfig("webhook"), {":9443": port})
            webhook.wait_until(webhook.probes_pass, 60)
            name = "{name}.{namespace}.svc".format_map(reached["service"])
            trust = {"ca_cert_data": base64.b64decode(reached["caBundle"]).decode(), "server_hostname": name}
            with urllib3.HTTPSConnectionPool("127.0.0.1", port, **trust) as http:
                body = review_of("ann", (), "default/app", {"bindings": [{"clusterRole": "view"}]})
                message = http.request("POST", reached["service"]["path"], body=body).data.decode()
            assert "TOKENHERD_MAX_LIFETIME=8h" in message and "create on rolebindings" in message

        installed = upgrade(webhook={"enabled": False})
        assert_guard(installed, guard_for(["managedtoken"]))
        assert not [each for each in installed if "Webhook" in each["kind"]]
