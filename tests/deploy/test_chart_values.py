"""What the chart makes of its values."""

import base64
import json
import re
import tomllib

import pytest
import yaml

from tests.support.chart import CHART, helm, pick, render
from tokenherd.cli.options import external_endpoint
from tokenherd.embedded_nats.binary import RELEASE
from tokenherd.sources import SOURCES

TEXT = 'a: "b"\n- {{ c }} #'
KUBECONFIG = {"kubeconfig": TEXT}


def test_helm_lint_passes_and_the_chart_is_this_releases():
    assert helm("lint", "--strict", CHART).returncode == 0
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    project = tomllib.loads((CHART.parents[1] / "pyproject.toml").read_text())["project"]
    assert chart["version"] == chart["appVersion"] == project["version"], "run make schemas"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"reconcilers": {}}, "reconcilers"),
        ({"sources": ["nope"]}, "sources"),
        ({"nats": {"replicas": 2}}, "replicas"),
        ({"name": "Not A Label"}, "name"),
        ({"externalServer": "k8s.example.com"}, "externalServer"),
        ({"forward": {"enabled": True}}, "needs forward.routes"),
        ({"guard": None}, "guard"),
        ({"clusters": {"edge": KUBECONFIG}}, "clusters needs name"),
        ({"name": "it", "clusters": {"local": KUBECONFIG}}, "local"),
        ({"nats": {"enabled": False}}, "set externalNats.url"),
        ({"externalNats": {"url": "nats://bus"}}, "needs nats.enabled=false"),
        (
            {"nats": {"enabled": False}, "externalNats": {"url": "nats://a:b@bus"}},
            "use externalNats.password",
        ),
    ],
)
def test_a_mistake_is_named(values, cause):
    done = helm("template", CHART, values=values)
    assert done.returncode and cause in done.stderr


def test_the_external_address_reaches_the_reconciler():
    pem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    manifests = render(externalServer="https://k8s.example.com:6443", externalCaBundle=pem)
    (container,) = pick(manifests, "Deployment", "reconciler")["spec"]["template"]["spec"]["containers"]
    settings = {each["name"]: each.get("value") for each in container["env"]}

    found = external_endpoint(settings["TOKENHERD_EXTERNAL_SERVER"], settings["TOKENHERD_EXTERNAL_CA_BUNDLE"])
    assert (found.server, found.ca_pem) == ("https://k8s.example.com:6443", pem)


def test_text_stays_text():
    manifests = render(
        namespace="123",
        name="1e3",
        clusters={"007": KUBECONFIG},
        podAnnotations={"note": TEXT},
        env=[{"name": "NOTE", "value": TEXT}],
        image={"repository": TEXT, "tag": "1.0"},
    )
    cluster, pod = (
        pick(manifests, "Secret", "007"),
        pick(manifests, "Deployment", "watcher")["spec"]["template"],
    )
    assert (cluster["metadata"]["namespace"], cluster["metadata"]["labels"]["tokenherd.io/cluster"]) == (
        "123",
        "007",
    )
    assert base64.b64decode(cluster["data"]["kubeconfig"]).decode() == TEXT
    (container,) = pod["spec"]["containers"]
    assert (pod["metadata"]["annotations"]["note"], container["image"]) == (TEXT, f"{TEXT}:1.0")
    assert {"1e3", TEXT} <= {variable.get("value") for variable in container["env"]}


def test_the_guard_follows_the_sources_and_without_it_editors_get_no_rights():
    def names(kind, **values):
        return {item["metadata"]["name"] for item in render(**values) if item["kind"] == kind}

    policies = names("ValidatingAdmissionPolicy", sources=list(SOURCES))
    assert policies - names("ValidatingAdmissionPolicy") == {"tokenherd-kubesphere"}
    assert "tokenherd-edit" in names("ClusterRole") - names("ClusterRole", guard=False)
    unguarded = render(guard=False)
    assert not [item for item in unguarded if item["kind"].startswith("Validating")]
    assert "--no-guard" in json.dumps(pick(unguarded, "Deployment", "reconciler"))


def test_only_the_services_its_peers_and_named_readers_reach_nats():
    siem = {"namespaceSelector": {"matchLabels": {"team": "security"}}}
    manifests = render(networkPolicy={"auditReadersFrom": [siem]})
    pods = {
        item["metadata"]["name"]: item["spec"]["template"]["metadata"]["labels"]
        for item in manifests
        if item["kind"] in ("Deployment", "StatefulSet")
    }

    def selected(selector):
        return {
            name
            for name, labels in pods.items()
            if selector["matchLabels"].items() <= labels.items()
            and all(labels[term["key"]] in term["values"] for term in selector.get("matchExpressions", ()))
        }

    policy = pick(manifests, "NetworkPolicy", "nats")["spec"]
    clients, routes = policy["ingress"]
    assert selected(policy["podSelector"]) == selected(routes["from"][0]["podSelector"]) == {"tokenherd-nats"}
    assert selected(clients["from"][0]["podSelector"]) == {"tokenherd-watcher", "tokenherd-reconciler"}
    assert clients["from"][1:] == [siem]
    for name in ("tokenherd-watcher", "tokenherd-reconciler"):
        assert selected(pick(manifests, "PodDisruptionBudget", name)["spec"]["selector"]) == {name}


def test_the_alerts_are_narrowed_to_the_release_and_the_dashboard_is_whole():
    manifests = render(
        namespace="ops", monitoring={"enabled": True, "dashboard": True, "labels": {"team": "a"}}
    )
    rules = pick(manifests, "PrometheusRule")
    assert all('namespace="ops"' in rule["expr"] for rule in rules["spec"]["groups"][0]["rules"])
    monitor, service = pick(manifests, "ServiceMonitor"), pick(manifests, "Service", "metrics")["metadata"]
    assert monitor["metadata"]["labels"]["team"] == rules["metadata"]["labels"]["team"] == "a"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["labels"].items()
    assert service["labels"][monitor["spec"]["jobLabel"]] == "tokenherd"
    dashboard = pick(manifests, "ConfigMap", "dashboard")["data"]["tokenherd.json"]
    assert dashboard == (CHART / "files/dashboard.json").read_text()


def test_the_scanner_is_off_unless_asked_for_and_has_an_account_that_only_reads():
    assert not [item for item in render() if "scanner" in item["metadata"]["name"]]

    manifests = render(scanner={"enabled": True}, nats={"tlsSecret": "tls"})
    pod = pick(manifests, "Deployment", "scanner")["spec"]["template"]["spec"]
    assert pod["serviceAccountName"] == pick(manifests, "ServiceAccount", "scanner")["metadata"]["name"]
    assert (pod["containers"][0]["args"], pod["volumes"][0]["name"]) == (["scanner"], "nats")
    rules = pick(manifests, "ClusterRole", "scanner")["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert "scanner" in json.dumps(pick(manifests, "NetworkPolicy", "nats")["spec"]["ingress"])


def test_two_watchers_run_and_none_stops_before_its_successor_is_ready():
    spec = pick(render(), "Deployment", "watcher")["spec"]

    assert (spec["replicas"], spec["strategy"]["rollingUpdate"]["maxUnavailable"]) == (2, 0)


def test_each_route_has_its_own_pod_which_can_only_read_events():
    chat = {
        "urlSecret": "hook",
        "caSecret": "ca",
        "format": "slack",
        "types": ["*.deleted"],
        "labels": {"a": "1"},
    }
    manifests = render(forward={"enabled": True, "routes": {"007": {}, "chat": chat}})

    plain, full = (pick(manifests, "Deployment", f"forward-{name}")["spec"] for name in ("007", "chat"))
    labels, pod = full["template"]["metadata"]["labels"], full["template"]["spec"]
    assert full["selector"]["matchLabels"].items() <= labels.items()
    assert not plain["selector"]["matchLabels"].items() <= labels.items()
    assert plain["template"]["spec"]["containers"][0]["args"] == ["forward", "--durable=007"]
    (container,) = pod["containers"]
    assert container["args"][2:-1] == ["--format=slack", "--type=*.deleted", "--selector=a=1"]
    assert container["args"][-1] == f"--ca-file={container['volumeMounts'][0]['mountPath']}/ca.crt"
    env = {each["name"]: each.get("value") or each["valueFrom"]["secretKeyRef"] for each in container["env"]}
    assert (env["NATS_USER"], env["NATS_PASSWORD"]["key"]) == ("audit", "audit")
    assert env["TOKENHERD_FORWARD_URL"] == {"name": "hook", "key": "url"}
    assert pod["automountServiceAccountToken"] is False


EVERY_SERVICE = {"name": "it", "scanner": {"enabled": True}, "webhook": {"enabled": True}}
EVERY_SERVICE["forward"] = {"enabled": True, "routes": {"siem": {}}}
EVERY_SERVICE["collector"] = {"enabled": True, "tlsSecret": "tls", "tokenSecret": "token"}


def pods_in(manifests):
    return {
        item["metadata"]["name"]: item["spec"]["template"]
        for item in manifests
        if item["kind"] in ("Deployment", "StatefulSet", "Job")
    }


def test_rendering_twice_gives_the_same_bytes_and_no_password():
    first, second = (helm("template", CHART).stdout for _ in range(2))

    assert "kind: Job" in first and first == second
    assert not [item for item in render() if item["kind"] == "Secret"]


@pytest.mark.parametrize(
    "repository", ["org/tokenherd", "ghcr.io/org/tokenherd", "localhost:5000/org/tokenherd"]
)
def test_every_image_comes_from_the_global_registry(repository):
    values = {
        "global": {"imageRegistry": "mirror.example.com/hub/"},
        "image": {"repository": repository, "tag": "1"},
    }

    pods = pods_in(render(**values, **EVERY_SERVICE)).values()

    assert {each["image"] for pod in pods for each in pod["spec"]["containers"]} == {
        "mirror.example.com/hub/org/tokenherd:1",
        f"mirror.example.com/hub/nats:{RELEASE.removeprefix('v')}-alpine",
    }


@pytest.mark.parametrize(
    ("values", "prefix"),
    [({"nameOverride": "herd"}, "herd-prod-"), ({"fullnameOverride": "tokens"}, "tokens-")],
)
def test_a_name_override_reaches_every_name_and_every_reference(values, prefix):
    manifests = render("prod", crds={"install": False}, userRoles=False, **values, **EVERY_SERVICE)

    others = {item["kind"] for item in manifests if not item["metadata"]["name"].startswith(prefix)}
    assert others == {"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}, "one to a cluster"
    assert "tokenherd-prod" not in json.dumps(manifests)


def test_common_labels_are_on_everything_and_in_no_selector():
    labels = {"team": "007", "app.kubernetes.io/component": "spoilt"}
    manifests = render(commonLabels=labels, monitoring={"enabled": True, "dashboard": True}, **EVERY_SERVICE)

    for item in (*manifests, *pods_in(manifests).values()):
        assert item["metadata"]["labels"]["team"] == "007", item["metadata"]
    for item in manifests:
        assert "team" not in json.dumps(item.get("spec", {}).get("selector"))
    assert "spoilt" not in json.dumps(list(pods_in(manifests).values()))


def test_account_annotations_extra_volumes_and_spreading():
    volume, mount = {"name": "ca", "configMap": {"name": "ca"}}, {"name": "ca", "mountPath": "/etc/ca"}
    zones = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    manifests = render(
        serviceAccount={"annotations": {"role": TEXT}},
        extraVolumes=[volume],
        extraVolumeMounts=[mount],
        topologySpreadConstraints=[zones],
        nats={"tlsSecret": "tls"},
    )

    for service in ("watcher", "reconciler"):
        assert pick(manifests, "ServiceAccount", service)["metadata"]["annotations"] == {"role": TEXT}
        workload = pick(manifests, "Deployment", service)["spec"]
        pod = workload["template"]["spec"]
        assert volume in pod["volumes"] and mount in pod["containers"][0]["volumeMounts"]
        assert pod["topologySpreadConstraints"] == [zones | {"labelSelector": workload["selector"]}]


@pytest.mark.parametrize(
    ("nats", "setting"),
    [({}, ['"1s"']), ({"syncInterval": "always"}, ['"always"']), ({"image": "nats:2.9.25-alpine"}, [])],
)
def test_the_sync_interval(nats, setting):
    config = pick(render(nats=nats), "ConfigMap", "nats")["data"]["nats.conf"]

    assert re.findall(r"sync_interval: (.*)", config) == setting
