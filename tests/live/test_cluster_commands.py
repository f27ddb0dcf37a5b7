"""`tokenherd cluster add`, `list` and `remove`, on a hub and a second real control plane."""

import base64
import json
import shutil

import pytest
import yaml

from tests.support.chart import pick, render
from tests.support.guides import Guide
from tests.support.herd import Herd, kubeconfig_text, tokenherd
from tests.support.kube import MANAGED, MANAGED_KINDS, Kube, claims, name_of, versions
from tests.support.waiting import eventually
from tokenherd.cli.app import root_command
from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox import Sandbox

HUB = {"TOKENHERD_NAME": "hub", "TOKENHERD_NAMESPACE": "tokenherd"}
GRANTS = {
    "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}],
    "bindings": [{"clusterRole": "view", "clusterWide": True}],
}


@pytest.fixture(scope="module")
def edge(tools):
    with Sandbox(tools, nats=False) as sandbox:
        yield Kube(sandbox)


@pytest.fixture(scope="module")
def herd(kube):
    with Herd(kube, **HUB) as running:
        running.start()
        yield running


@pytest.fixture
def ns(kube, edge):
    name = kube.namespace()
    edge.create("Namespace", name)
    return name


@pytest.fixture
def cluster(herd, kube, edge, ns):
    """Runs a `cluster` command. `add` and `remove` are given the name `ns`, and by default `edge`."""

    def run(verb, *arguments, status=0, remote=edge.sandbox.kubeconfig, name=ns, **environment):
        target = [] if verb == "list" else [name, *(["--remote-kubeconfig", remote] if remote else [])]
        settings = HUB | {"KUBECONFIG": kube.sandbox.kubeconfig, "NATS_URL": herd.nats.url} | environment
        done = tokenherd("cluster", verb, *target, *arguments, **settings)
        assert done.returncode == status, done.stdout + done.stderr
        assert status != 2 or done.stderr.count("error:") == 1
        return done.stdout + (done.stderr if "-ojson" not in arguments else "")

    run.row = lambda: next((row for row in json.loads(run("list", "-ojson")) if row["name"] == ns), None)
    yield run
    if kube.get("Secret", f"tokenherd/cluster-{ns}"):
        run("remove", "--forget", "--yes", remote=None)


@pytest.fixture
def occupied(edge):
    """The namespace holds something else, so it stays, and a test does not wait for its deletion."""
    labelled = {"name": "tokenherd", "labels": {"tokenherd.io/remote-access": "true"}}
    edge.call("POST", edge.path("Namespace"), allow=(409,), json={"metadata": labelled})
    edge.create("ConfigMap", "tokenherd/theirs")
    yield
    assert edge.get("ConfigMap", "tokenherd/theirs")
    edge.delete("ConfigMap", "tokenherd/theirs")


def traces(edge):
    """Everything on the cluster whose name or metadata speaks of tokenherd."""
    found = (item for kind in ("Namespace", "ClusterRole", *MANAGED_KINDS) for item in edge.list(kind))
    return [item for item in found if "tokenherd" in json.dumps(item["metadata"])]


def on_hub(kube):
    return kube.list("Secret", "tokenherd", "tokenherd.io/cluster") + kube.list("ManagedToken", "tokenherd")


def bootstrap_token(kube, name):
    return yaml.safe_load(kube.secret(f"tokenherd/cluster-{name}")["kubeconfig"])["users"][0]["user"]["token"]


@pytest.mark.slow
def test_the_guide_leaves_nothing_on_either_cluster(herd, kube, edge, tmp_path):
    shutil.copy(edge.sandbox.kubeconfig, tmp_path / "edge.yaml")
    with Guide("fleet.md", kube, tmp_path, NATS_URL=herd.nats.url, **HUB) as guide:
        printed = list(yaml.safe_load_all(guide.run("Look first").stdout))
        assert not traces(edge) and not on_hub(kube)
        assert "env=prod" in guide.run("Add the cluster").stdout
        for manifest, side in zip(printed, [edge] * 4 + [kube] * 3, strict=True):
            assert side.get(manifest["kind"], name_of(manifest))
        assert "kube-system:argocd-manager" in guide.run("Get a token for it").stdout
        guide.run("Get a token for every cluster")
        guide.run("Change its labels, or mend its credential")
        assert "is removed" in guide.run("Remove the cluster").stdout
    herd.settle()
    assert not kube.list("ManagedToken", "gitops-hub"), "the set made no child again"
    kube.kubectl("delete", "managedtokenset", "flux", "-ngitops-hub")
    assert not traces(edge) and not on_hub(kube) and not kube.managed("gitops-hub")


@pytest.mark.slow
def test_a_cluster_joins_is_listed_and_leaves(cluster, herd, kube, edge, ns, occupied):
    assert "is served" in cluster("add", "--label", "env=prod", "--label", "tier=1")

    own = kube.secret(f"tokenherd/{ns}-access-token")["token"]
    stored = json.dumps([kube.secret(name_of(each)) for each in kube.list("Secret", "tokenherd")])
    assert edge.accepts(own) and edge.sandbox.admin_token not in stored
    edge.create("ServiceAccount", f"{ns}/theirs")
    tokens = [
        own,
        herd.ready(f"{ns}/app", cluster=ns, **GRANTS),
        herd.ready(f"{ns}/guest", cluster=ns, serviceAccount={"name": "theirs", "create": False}),
        herd.ready(f"{ns}/orphan", cluster=ns, deletionPolicy="Orphan"),
    ]
    stays, before = herd.ready(f"{ns}/local"), versions(on_hub(kube) + traces(edge))
    assert "Applied" not in cluster("add", "--label", "env=prod")
    assert f"{ns}/app" in cluster("remove", status=2), "it shows what would go, and wants --yes"
    assert versions(on_hub(kube) + traces(edge)) == before
    cluster("add", "--label", "tier-,region=eu")
    assert cluster.row() == {
        "name": ns,
        "labels": {"env": "prod", "region": "eu"},
        "server": edge.sandbox.server,
        "version": edge.call("GET", "/version")["gitVersion"],
        "health": "Healthy",
        "message": "",
        "owners": 3,
        "credentialExpiresAt": kube.secret(f"tokenherd/{ns}-access-token")["expiration"],
        "credentialRenews": True,
        "pendingCleanups": [],
    }

    said = cluster("remove", "--yes", TOKENHERD_NAME="")

    assert (
        "Killed 4 tokens" in said
        and "no audit event" not in said
        and "stays: it holds ConfigMap theirs" in said
    )
    assert f"not renewed:\n  1 Secret: {ns}/orphan-token\n" in said
    assert not any(map(edge.accepts, tokens)) and kube.accepts(stays)
    assert {name_of(item) for item in traces(edge)} - {"tokenherd/default"} == {"tokenherd", f"{ns}/orphan"}
    edge.delete("ServiceAccount", f"{ns}/orphan")
    assert edge.get("ServiceAccount", f"{ns}/theirs") and not on_hub(kube)
    herd.told(f"{ns}/app", "token.revoked", tokenID=claims(tokens[1])["jti"])
    herd.told(f"tokenherd/{ns}-access", "token.revoked", tokenID=claims(own)["jti"])
    assert [name_of(item) for item in kube.list("Secret", ns, f"{MANAGED},!tokenherd.io/token-id")] == [
        f"{ns}/local-token"
    ]


@pytest.mark.slow
def test_adding_again_mends_a_lapsed_credential_and_replaces_no_other_token(cluster, herd, kube, edge, ns):
    cluster("add")
    token, first = herd.ready(f"{ns}/app", cluster=ns), bootstrap_token(kube, ns)
    edge.delete("ClusterRoleBinding", "tokenherd-hub")
    edge.delete("ServiceAccount", "tokenherd/tokenherd-hub")
    eventually(lambda: cluster.row()["health"] == "Refused", "the credential to be refused")

    assert "with a token that lasts an hour" in cluster("add")

    assert edge.accepts(kube.secret(f"tokenherd/{ns}-access-token")["token"])
    assert bootstrap_token(kube, ns) != first and herd.token(f"{ns}/app") == token
    edge.delete("ServiceAccount", f"{ns}/app")
    assert edge.accepts(herd.token(f"{ns}/app", other_than=token))


@pytest.mark.slow
def test_neither_command_acts_on_the_wrong_cluster(cluster, kube, edge, ns, occupied):
    cluster("add")
    hub, before = kube.sandbox.kubeconfig, versions(on_hub(kube) + traces(edge))

    assert "is the name of another cluster" in cluster("add", remote=hub, status=2)
    assert "is not the cluster that is registered" in cluster("remove", "--yes", remote=hub, status=2)
    assert "has nothing of typo" in cluster("remove", "--yes", name="typo", status=2)
    assert "is named hub, not other" in cluster("remove", "--yes", TOKENHERD_NAME="other", status=2)
    assert versions(on_hub(kube) + traces(edge)) == before and not kube.get("ClusterRole", "tokenherd-hub")

    another_hub = {"metadata": {"annotations": {"tokenherd.io/hub-uid": "another"}}}
    edge.patch("ServiceAccount", "tokenherd/tokenherd-hub", another_hub)
    assert "belongs to another hub" in cluster("add", status=2)
    assert "belongs to another hub" in cluster("remove", "--yes", status=2)
    cluster("add", "--replace")

    assert f"also registered as {ns}" in cluster("add", name=f"{ns}-2")
    assert f"the same cluster is also {ns}" in cluster("remove", "--yes", name=f"{ns}-2")
    assert cluster.row()["health"] == "Healthy"
    cluster("remove", "--yes")


def test_the_installations_name_is_read_from_the_charts_deployment(cluster, kube):
    assert "found no named installation" in cluster("add", "--dry-run", TOKENHERD_NAME="", status=2)
    kube.call(
        "POST",
        kube.path("Deployment", "tokenherd"),
        json=pick(render(name="prod"), "Deployment", "reconciler"),
    )
    try:
        assert "name: tokenherd-prod" in cluster("add", "--dry-run", TOKENHERD_NAME="")
    finally:
        kube.delete("Deployment", "tokenherd/tokenherd-reconciler")


def test_someone_elses_role_of_that_name_is_left_alone(cluster, edge):
    theirs = edge.create("ClusterRole", "tokenherd-taken", rules=GRANTS["rules"])

    assert "is not what `tokenherd crds --remote` makes" in cluster("add", TOKENHERD_NAME="taken", status=2)

    assert edge.get("ClusterRole", "tokenherd-taken") == theirs
    edge.delete("ClusterRole", "tokenherd-taken")


@pytest.mark.slow
def test_with_tokenherd_down_add_says_so_and_remove_still_kills(cluster, herd, kube, edge, ns, occupied):
    cluster("add")
    token = herd.ready(f"{ns}/app", cluster=ns, **GRANTS)
    edge.patch("ServiceAccount", f"{ns}/app", {"metadata": {"finalizers": ["example.com/hold"]}})
    herd.stop()
    try:
        edge.delete_anchor("tokenherd", kube.secret(f"tokenherd/{ns}-access-token")["token"])
        assert "Is tokenherd running?" in cluster("add", "--timeout=0s", status=1)

        said = cluster("remove", "--yes", "--timeout=0s", status=1)

        assert "no audit event" in said and f"Finalizers hold ServiceAccount {ns}/app" in said
        assert not edge.accepts(token) and cluster.row()["health"] == "Leaving"
        edge.patch("ServiceAccount", f"{ns}/app", {"metadata": {"finalizers": None}})
        cluster("remove", "--yes", "--timeout=0s")
    finally:
        herd.start()
    assert not edge.managed(ns) and not on_hub(kube) and not edge.get("ClusterRole", "tokenherd-hub")
    eventually(lambda: not kube.managed(ns), "the delivered Secret to go")


@pytest.mark.slow
def test_a_cluster_that_is_gone_is_forgotten_and_can_be_cleaned_later(
    cluster, herd, kube, edge, ns, occupied
):
    cluster("add")
    tokens = [herd.ready(f"{ns}/{name}", cluster=ns) for name in ("stays", "deleted", "moves")]
    edge.sandbox.stop_apiserver()
    try:
        kube.delete("ManagedToken", f"{ns}/deleted")
        herd.edit(f"{ns}/moves", cluster="local")
        herd.token(f"{ns}/moves", other_than=tokens[2])
        row = cluster.row()
        assert (row["health"], row["owners"]) == ("Unreachable", 1)
        assert row["pendingCleanups"] == [f"{ns}/deleted", f"{ns}/moves"]
        assert "use --forget" in cluster("remove", "--yes", status=2)

        said = cluster("remove", "--forget", "--yes", remote=None)
    finally:
        edge.sandbox.start_apiserver()

    assert "may be left" in said and f"{ns}/stays" in said and "tokenherd-hub" in said
    assert cluster.row() is None and not on_hub(kube) and all(map(edge.accepts, tokens))
    eventually(lambda: not kube.get("Secret", f"{ns}/stays-token"), "the delivered Secret to go")
    cluster("remove", "--yes")
    assert not any(map(edge.accepts, tokens)) and not edge.managed(ns)


@pytest.mark.slow
def test_a_registration_by_hand_is_taken_over_and_deleting_it_deletes_nothing(cluster, herd, kube, edge, ns):
    edge.kubectl("apply", "-f", "-", stdin=tokenherd("crds", "--remote", "--name", "hub").stdout)
    way_in = kubeconfig_text(edge.sandbox.server, edge.sandbox.ca_pem, edge.mint("tokenherd/tokenherd-hub"))
    labels = {"tokenherd.io/cluster": ns, "env": "old"}
    kube.create("Secret", f"tokenherd/{ns}", {"labels": labels}, stringData={"kubeconfig": way_in})
    token = herd.ready(f"{ns}/app", cluster=ns)
    assert not cluster.row()["credentialRenews"]

    localhost = edge.sandbox.server.replace("127.0.0.1", "localhost")
    cluster("add", "--server", localhost)
    cluster("add")

    row = cluster.row()
    assert (row["credentialRenews"], row["labels"], row["server"]) == (True, {"env": "old"}, localhost)
    before = versions(traces(edge))
    kube.delete("Secret", f"tokenherd/{ns}")
    herd.settle()
    assert versions(traces(edge)) == before and herd.token(f"{ns}/app") == token
    cluster("remove", "--yes")
    assert not edge.accepts(token) and not on_hub(kube)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add", "Edge_1", "--remote-kubeconfig=F"], "lower-case letters"),
        (["add", "local", "--remote-kubeconfig=F"], "the hub itself"),
        (["add", "edge"], "--remote-kubeconfig"),
        (["add", "edge", "--remote-kubeconfig=F", "--label=prod"], "KEY=VALUE"),
        (["add", "edge", "--remote-kubeconfig=F", "--label=a=b c"], "not a label value"),
        (["add", "edge", "--remote-kubeconfig=F", "--label=tokenherd.io/cluster=x"], "tokenherd's own"),
        (["remove", "edge"], "--forget"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    with pytest.raises(TokenherdError, match=cause):
        root_command("cluster").main(["cluster", *arguments], standalone_mode=False)


def test_a_dry_run_needs_no_cluster_and_holds_no_credential(edge):
    arguments = ("cluster", "add", "007", "--dry-run", "--remote-kubeconfig", edge.sandbox.kubeconfig)

    *_, secret, _ = yaml.safe_load_all(
        tokenherd(*arguments, "--label=on=1", KUBECONFIG="absent", **HUB).stdout
    )

    assert secret["metadata"]["labels"] == {"on": "1", "tokenherd.io/cluster": "007"}
    kubeconfig = yaml.safe_load(base64.b64decode(secret["data"]["kubeconfig"]))
    assert kubeconfig["users"][0]["user"] == {"token": "TOKEN"}
