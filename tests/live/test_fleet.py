"""The account on one cluster, and its Secret on another. Both are real API servers."""

import signal

import pytest
import yaml

from tests.chaos.gateway import gateway_to
from tests.support.herd import Herd, install, kubeconfig_text, tokenherd
from tests.support.kube import Kube, claims, condition, versions
from tests.support.waiting import eventually
from tokenherd.sandbox import Sandbox
from tokenherd.sandbox.certificates import Authority

READ_PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
LABEL = "tokenherd.io/cluster"


@pytest.fixture(scope="module")
def edge(tools):
    with Sandbox(tools, nats=False, audit_log=True) as sandbox:
        client = Kube(sandbox)
        client.kubectl("apply", "-f", "-", stdin=tokenherd("crds", "--remote", "--name", "hub").stdout)
        yield client


def way_in(edge, ca_pem=None, **token):
    sandbox = edge.sandbox
    return kubeconfig_text(
        sandbox.server, ca_pem or sandbox.ca_pem, edge.mint("tokenherd/tokenherd-hub", **token)
    )


@pytest.fixture(scope="module")
def edge_file(edge, tmp_path_factory):
    path = tmp_path_factory.mktemp("with space") / "edge"
    path.write_text(way_in(edge))
    return path


@pytest.fixture(scope="module")
def herd(kube, edge_file):
    kube.patch("Namespace", "tokenherd", {"metadata": {"labels": {"tokenherd.io/privileged": "true"}}})
    settings = {
        "TOKENHERD_NAME": "hub",
        "TOKENHERD_NAMESPACE": "tokenherd",
        "TOKENHERD_CLUSTERS": f"edge={edge_file}",
    }
    with Herd(kube, **settings) as running:
        running.start()
        yield running


@pytest.fixture
def ns(kube, edge):
    name = kube.namespace()
    edge.create("Namespace", name)
    yield name
    kube.delete("Secret", f"tokenherd/{name}")


def register(kube, name, kubeconfig):
    fields = {"metadata": {"labels": {LABEL: name}}, "stringData": {"kubeconfig": kubeconfig}}
    if kube.get("Secret", f"tokenherd/{name}"):
        return kube.patch("Secret", f"tokenherd/{name}", fields)
    return kube.create("Secret", f"tokenherd/{name}", **fields)


@pytest.mark.slow
def test_a_secret_with_another_clusters_token_is_adopted(herd, kube, edge, ns):
    edge.create("ServiceAccount", f"{ns}/argocd-manager")
    old = edge.mint(f"{ns}/argocd-manager")
    kube.create("Secret", f"{ns}/edge", stringData={"config": f'{{"bearerToken":"{old}"}}'})
    there = f"edge={edge.sandbox.kubeconfig}"

    printed = tokenherd("adopt", f"{ns}/edge", "--cluster", there, KUBECONFIG=kube.sandbox.kubeconfig)
    kube.kubectl("apply", "-f", "-", stdin=printed.stdout)
    herd.wait_for(f"{ns}/edge", "Delivered")

    new = yaml.safe_load(kube.secret(f"{ns}/edge")["config"])["bearerToken"]
    assert new != old and edge.accepts(new) and edge.accepts(old)


def test_the_account_lives_there_and_the_secret_here_and_it_heals(herd, kube, edge, ns, tmp_path):
    grants = {"rules": [READ_PODS], "bindings": [{"clusterRole": "view", "clusterWide": True}]}
    first = herd.ready(f"{ns}/app", cluster="edge", **grants)

    assert [item["kind"] for item in kube.managed(ns)] == ["Secret"]
    assert [item["kind"] for item in edge.managed(ns)] == [
        "ServiceAccount",
        "Secret",
        "Role",
        "RoleBinding",
        "ClusterRoleBinding",
    ]
    assert (edge.accepts(first), kube.accepts(first)) == (True, False)
    secret = kube.secret(f"{ns}/app-token")
    (tmp_path / "config").write_text(secret["kubeconfig"])
    assert f"{ns}:app" in kube.kubectl("auth", "whoami", kubeconfig=tmp_path / "config").stdout
    assert secret["ca.crt"] == edge.sandbox.ca_pem and f"edge-{ns}-app" in secret["kubeconfig"]

    edge.delete("ServiceAccount", f"{ns}/app")
    second = herd.token(f"{ns}/app", other_than=first)
    edge.delete("Role", f"{ns}/tokenherd-hub:{ns}:app")
    herd.told(ns, "role.created", reason="ObjectDeleted")
    assert edge.accepts(second)
    assert {event["subject"].split(".")[4] for event in herd.audit(ns)} == {"edge"}
    assert herd.told(ns, "secret.created")["object"]["cluster"] == "local"

    kube.delete("ManagedToken", f"{ns}/app")
    eventually(lambda: not kube.managed(ns) and not edge.managed(ns), "both clusters to be cleaned")


def test_a_selector_follows_the_namespaces_there_and_a_cluster_role_is_kept_there(herd, kube, edge, ns):
    selected = {"clusterRole": "view", "namespaceSelector": {"matchLabels": {"team": ns}}}
    kube.patch("Namespace", ns, {"metadata": {"labels": {"team": ns}}})  # Here, which must not count.
    herd.ready(f"{ns}/app", cluster="edge", bindings=[selected, {"rules": [READ_PODS], "clusterWide": True}])
    assert not edge.list("RoleBinding", ns)

    there = edge.namespace({"team": ns})
    eventually(lambda: edge.list("RoleBinding", there), "the grant")
    edge.patch("Namespace", there, {"metadata": {"labels": {"team": None}}})
    eventually(lambda: not edge.list("RoleBinding", there), "the grant to go")
    edge.delete("ClusterRole", f"tokenherd-hub:{ns}:app:rules")
    herd.told(ns, "clusterrole.created", reason="ObjectDeleted")


def register_with_the_first_releases_rights(kube, edge, ns):
    rules = edge.get("ClusterRole", "tokenherd-hub")["rules"]
    earlier = [
        rule | {"resources": [each for each in rule["resources"] if each != "clusterroles"]}
        for rule in rules
        if "resources" in rule
    ]
    earlier.append(
        {"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["clusterroles"], "verbs": ["bind", "list"]}
    )
    edge.create("ClusterRole", ns, rules=earlier)
    subjects = [{"kind": "ServiceAccount", "namespace": ns, "name": "earlier"}]
    edge.create("ServiceAccount", f"{ns}/earlier")
    edge.create("ClusterRoleBinding", ns, roleRef={"kind": "ClusterRole", "name": ns}, subjects=subjects)
    token = edge.mint(f"{ns}/earlier")
    eventually(lambda: edge.allows(token, "list", "secrets"), "the rights")
    register(kube, ns, kubeconfig_text(edge.sandbox.server, edge.sandbox.ca_pem, token))


def test_a_cluster_with_the_first_releases_rights_is_served_with_no_complaint(herd, kube, edge, ns):
    register_with_the_first_releases_rights(kube, edge, ns)

    first = herd.ready(f"{ns}/app", cluster=ns, bindings=[{"clusterRole": "view", "clusterWide": True}])
    edge.delete("ServiceAccount", f"{ns}/app")
    herd.token(f"{ns}/app", other_than=first)
    assert "clusterroles" not in herd.running("watcher")[0].log.read_text()
    kube.delete("ManagedToken", f"{ns}/app")
    herd.told(ns, "serviceaccount.deleted")


@pytest.mark.slow
def test_with_those_rights_cluster_wide_rules_are_forbidden_and_stop_nothing_else(herd, kube, edge, ns):
    register_with_the_first_releases_rights(kube, edge, ns)
    app, other = f"{ns}/app", f"{ns}/other"
    first, others = (herd.ready(each, cluster=ns, rules=[READ_PODS]) for each in (app, other))

    herd.edit(app, bindings=[{"rules": [READ_PODS], "clusterWide": True}])
    assert "clusterroles" in condition(herd.wait_for(app, "Forbidden"))["message"]
    edge.delete("ServiceAccount", other)
    assert edge.accepts(herd.token(other, other_than=others))

    kube.patch("ManagedToken", app, {"metadata": {"annotations": {"tokenherd.io/revoke": "1"}}})
    herd.told(app, "token.revoked", tokenID=claims(first)["jti"])
    eventually(lambda: edge.accepts(kube.secret(f"{app}-token")["token"]), "a new token")

    herd.edit(app, expiresAt="2020-01-01T00:00:00Z")
    herd.wait_for(app, "Expired")
    herd.told(app, "rolebinding.deleted", reason="Expired")

    herd.declare(new := f"{ns}/new", cluster=ns, bindings=[{"rules": [READ_PODS], "clusterWide": True}])
    assert herd.wait_for(new, "Forbidden")["status"]["tokenID"]
    kube.delete("ManagedToken", new)
    herd.told(new, "serviceaccount.deleted")

    herd.edit(app, expiresAt=None)
    herd.wait_for(app, "Forbidden")
    edge.patch("ClusterRole", ns, {"rules": edge.get("ClusterRole", "tokenherd-hub")["rules"]})
    token = herd.token(app)
    eventually(lambda: edge.allows(token, "get", "pods", "default"), "the cluster-wide grant")
    for each in (app, other):
        kube.delete("ManagedToken", each)
        herd.told(each, "serviceaccount.deleted")
    assert not edge.get("ClusterRole", f"tokenherd-hub:{ns}:app:rules")


def test_moving_to_another_cluster_cleans_up_the_old_one(herd, kube, edge, ns):
    first = herd.ready(f"{ns}/app", cluster="edge", rules=[READ_PODS])

    herd.edit(f"{ns}/app", cluster="local")

    assert kube.accepts(herd.token(f"{ns}/app", other_than=first))
    assert not edge.managed(ns) and not edge.accepts(first)
    assert {"serviceaccount.replaced", "token.invalidated"}.isdisjoint(dict(herd.story(ns)))


@pytest.mark.slow
def test_what_came_and_went_there_while_its_watches_were_silent_is_healed(herd, kube, edge, ns):
    with gateway_to(edge.sandbox) as gateway:
        login = edge.mint("tokenherd/tokenherd-hub")
        register(kube, ns, kubeconfig_text(gateway.url, gateway.ca_pem, login))
        eventually(lambda: len(gateway.watches) == 7, "its watches")
        for watch in (watches := gateway.watches.copy()):
            watch.silent = True
        first = herd.ready(f"{ns}/app", cluster=ns)
        herd.settle()
        edge.delete_anchor(ns, first)
        edge.delete("ServiceAccount", f"{ns}/app")

        for watch in watches:
            gateway.expire(watch)

        assert edge.accepts(herd.token(f"{ns}/app", other_than=first))
        kube.delete("ManagedToken", f"{ns}/app")
        eventually(lambda: not kube.managed(ns) and not edge.managed(ns), "both clusters to be cleaned")


def test_a_secret_adds_changes_and_removes_a_cluster(herd, kube, edge, ns):
    herd.declare(f"{ns}/app", cluster=ns)
    assert f"labelled {LABEL}={ns}" in condition(herd.wait_for(f"{ns}/app", "ClusterUnknown"))["message"]

    register(kube, ns, way_in(edge))
    token = herd.token(f"{ns}/app")
    bundle = edge.sandbox.ca_pem + Authority().pem
    register(kube, ns, way_in(edge, bundle))
    eventually(lambda: kube.secret(f"{ns}/app-token")["ca.crt"] == bundle, "the new CA")
    assert herd.token(f"{ns}/app") == token
    before = versions(edge.managed(ns))

    kube.delete("Secret", f"tokenherd/{ns}")

    assert herd.wait_for(f"{ns}/app", "ClusterUnknown")["status"]["tokenID"] == claims(token)["jti"]
    assert versions(edge.managed(ns)) == before and edge.accepts(token)
    assert "token.invalidated" not in dict(herd.story(ns))


@pytest.mark.parametrize("field", ["exec", "tokenFile", "client-key", "certificate-authority"])
def test_a_secret_may_not_run_a_program_or_name_a_file(herd, kube, edge, ns, tmp_path, field):
    config, witness = yaml.safe_load(way_in(edge)), tmp_path / "ran"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(witness)]}
    if field == "certificate-authority":
        config["clusters"][0]["cluster"] = {
            "server": edge.sandbox.server,
            field: str(edge.sandbox.folder / "ca.crt"),
        }
    else:
        config["users"][0]["user"] = {field: plugin if field == "exec" else str(witness)}
    register(kube, ns, yaml.safe_dump(config))

    herd.declare(f"{ns}/app", cluster=ns)

    def refusal():
        return condition(herd.wait_for(f"{ns}/app", "ClusterUnknown"))["message"]

    eventually(lambda: f"uses {field}, and only inline" in refusal(), "the refusal")
    assert not witness.exists()


def test_a_file_is_read_again_and_may_use_a_plug_in(herd, kube, edge, edge_file, ns, tmp_path):
    first, bundle = herd.ready(f"{ns}/app", cluster="edge"), edge.sandbox.ca_pem + Authority().pem
    config = yaml.safe_load(way_in(edge, bundle))
    token, version = config["users"][0]["user"]["token"], "client.authentication.k8s.io/v1"
    (tmp_path / "answer").write_text(
        f'{{"apiVersion": "{version}", "kind": "ExecCredential", "status": {{"token": "{token}"}}}}'
    )
    plugin = {
        "apiVersion": version,
        "command": "cat",
        "args": [str(tmp_path / "answer")],
        "interactiveMode": "Never",
    }
    config["users"][0]["user"] = {"exec": plugin}

    edge_file.write_text(yaml.safe_dump(config))

    eventually(lambda: kube.secret(f"{ns}/app-token")["ca.crt"] == bundle, "the new CA")
    edge.delete("ServiceAccount", f"{ns}/app")
    assert edge.accepts(herd.token(f"{ns}/app", other_than=first))
    assert claims(token)["jti"] in "".join(edge.requests_logged())


@pytest.mark.slow
def test_it_keeps_its_own_credentials_fresh_and_falls_back_to_the_bootstrap(herd, kube, edge, ns):
    def bootstrap(name):
        anchor = edge.create("Secret", f"tokenherd/{name}")["metadata"]
        bound = {"apiVersion": "v1", "kind": "Secret", "name": name, "uid": anchor["uid"]}
        register(kube, ns, config := way_in(edge, boundObjectRef=bound))
        return yaml.safe_load(config)["users"][0]["user"]["token"]

    def used(token):
        return [
            line
            for line in edge.requests_logged()
            if claims(token)["jti"] in line and "tokenherd-reconciler" in line
        ]

    own, first = f"tokenherd/{ns}-own", bootstrap(f"{ns}-1")
    account = {"name": "tokenherd-hub", "create": False}
    token = herd.ready(
        own, cluster=ns, serviceAccount=account, secret={"labels": {LABEL: ns}}, token={"overlap": "0s"}
    )
    edge.delete("Secret", f"tokenherd/{ns}-1")
    assert not edge.accepts(first)

    for hours in (1, 2, 3):
        eventually(lambda token=token: used(token), "tokenherd to use its own token")
        herd.edit(own, token={"lifetime": f"{hours}h"})
        previous, token = token, herd.token(own, other_than=token)
        eventually(lambda previous=previous: not edge.accepts(previous), "the previous token to die")
    eventually(lambda: used(token), "tokenherd to use its own token")
    assert edge.accepts(herd.ready(f"{ns}/app", cluster=ns))

    # Its own token dies while it cannot act, and stays dead past the API server's cache.
    herd.stop()
    edge.delete_anchor("tokenherd", token)
    headers = {"Authorization": f"Bearer {token}"}
    eventually(lambda: not edge.call("GET", "/version", allow=(401,), headers=headers), "the cache to forget")
    herd.start()
    assert "refuses tokenherd's credentials" in condition(herd.wait_for(own, "ClusterUnreachable"))["message"]
    bootstrap(f"{ns}-2")
    assert edge.accepts(herd.token(own, other_than=token))
    kube.delete("ManagedToken", own)
    eventually(lambda: not edge.managed("tokenherd"), "its anchors to go")


@pytest.mark.slow
def test_an_outage_is_never_taken_for_a_deletion_and_is_caught_up_on(herd, kube, edge, ns):
    tokens = {name: herd.ready(f"{ns}/{name}", cluster="edge") for name in ("stays", "goes", "moves")}

    edge.sandbox.stop_apiserver()
    try:
        assert (
            "connection refused" in condition(herd.wait_for(f"{ns}/stays", "ClusterUnreachable"))["message"]
        )
        kube.delete("ManagedToken", f"{ns}/goes")
        herd.edit(f"{ns}/moves", cluster="local")
        assert kube.accepts(herd.token(f"{ns}/moves", other_than=tokens["moves"]))
        assert (
            "on the cluster edge is removed once"
            in condition(kube.get("ManagedToken", f"{ns}/moves"))["message"]
        )
        herd.stop()
        herd.nats.wipe()
        watcher, _ = herd.start()
        assert watcher.fetch("/readyz").ok
    finally:
        edge.sandbox.start_apiserver()

    assert herd.token(f"{ns}/stays") == tokens["stays"]
    eventually(lambda: len(edge.managed(ns)) == 2, "what the other two had to be removed")
    assert [edge.accepts(token) for token in tokens.values()] == [True, False, False]
    assert {"serviceaccount.replaced", "token.invalidated"}.isdisjoint(dict(herd.story(ns)))


@pytest.mark.slow
def test_a_hanging_cluster_with_hundreds_queued_holds_up_no_other_owner(herd, kube, edge, ns):
    apiserver, crowd = edge.sandbox.processes["kube-apiserver"], [f"{ns}/far-{index}" for index in range(200)]
    herd.stop("reconciler")
    for owner in crowd:
        herd.declare(owner, cluster="edge", serviceAccount={"namespace": "absent"})
    herd.declare(f"{ns}/near")
    apiserver.signal(signal.SIGSTOP)
    try:
        reconciler = herd.start("reconciler")

        assert kube.accepts(herd.token(f"{ns}/near"))

        assert not reconciler.said("waiting for the cluster edge"), (
            "it was served before a single request had timed out"
        )
        for owner in crowd:
            herd.wait_for(owner, "ClusterUnreachable")
    finally:
        apiserver.signal(signal.SIGCONT)
    herd.wait_for(crowd[-1], "NamespaceNotFound")
    kube.call("DELETE", kube.path("ManagedToken", ns))


@pytest.mark.slow
def test_two_installations_leave_each_others_objects_alone(herd, kube, edge, ns):
    """The edge cluster runs an installation of its own, with an owner of the same name."""
    spec = {"rules": [READ_PODS], "bindings": [{"clusterRole": "view", "clusterWide": True}]}
    ours = herd.ready(f"{ns}/app", cluster="edge", **spec)
    install(edge)
    edge.patch("Namespace", ns, {"metadata": {"labels": {"tokenherd.io/privileged": "true"}}})
    with Herd(edge, TOKENHERD_NAME="other", TOKENHERD_RESTORE_GRACE="0s") as other:
        before = versions(edge.managed(ns))
        other.start()
        theirs = other.ready(f"{ns}/app", **spec)
        assert edge.accepts(theirs) and before.items() < versions(edge.managed(ns)).items()

        edge.delete("ManagedToken", f"{ns}/app")

        eventually(lambda: versions(edge.managed(ns)) == before, "only the other's objects to go")
        assert herd.token(f"{ns}/app") == ours and edge.accepts(ours)


@pytest.mark.slow
def test_legacy_copies_the_accounts_own_long_lived_token_and_else_mints(herd, kube, edge, ns):
    def long_lived(name, account):
        annotations = {"kubernetes.io/service-account.name": account}
        edge.create(
            "Secret", f"{ns}/{name}", {"annotations": annotations}, type="kubernetes.io/service-account-token"
        )
        return eventually(lambda: edge.secret(f"{ns}/{name}").get("token"), "the token controller")

    def lists(*names):
        edge.patch("ServiceAccount", f"{ns}/app", {"secrets": [{"name": name} for name in names]})

    for name in ("app", "admin"):
        edge.create("ServiceAccount", f"{ns}/{name}")
    long_lived("admins", "admin")
    edge.create("Secret", f"{ns}/opaque", stringData={"token": "no"})
    lists("dangling", "opaque", "admins")
    minted = herd.ready(f"{ns}/app", cluster="edge", token={"legacy": True})
    assert claims(minted)["sub"].endswith(":app") and "expiration" in kube.secret(f"{ns}/app-token")

    copied = long_lived("own", "app")
    lists("dangling", "opaque", "admins", "own")

    eventually(lambda: kube.secret(f"{ns}/app-token")["token"] == copied, "the copy")
    assert "expiration" not in kube.secret(f"{ns}/app-token")
    mark = herd.mark()
    status = herd.wait_for(f"{ns}/app", "Delivered")["status"]
    assert status["tokenID"].startswith("legacy-") and {"expiresAt", "renewAt"}.isdisjoint(status)
    kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"labels": {"touched": "yes"}}})
    assert herd.writes_since(mark) == []

    herd.edit(f"{ns}/app", token={"legacy": False})
    herd.token(f"{ns}/app", other_than=minted)
    revoked = tokenherd("revoke", "app", "-n", ns, KUBECONFIG=kube.sandbox.kubeconfig)
    assert (
        revoked.returncode == 1 and f"Deleting Secret {ns}/own on the cluster edge kills it" in revoked.stdout
    )
    edge.delete("Secret", f"{ns}/own")
    lists()
    herd.told(ns, "token.invalidated", tokenID=status["tokenID"])
    assert edge.accepts(herd.token(f"{ns}/app", other_than=minted))
    kube.delete("ManagedToken", f"{ns}/app")
    eventually(lambda: not edge.managed(ns), "its anchors to go")
    assert edge.get("Secret", f"{ns}/admins")


def test_a_second_name_for_the_same_cluster_keeps_the_account(herd, kube, edge, ns):
    first = herd.ready(f"{ns}/app", cluster="edge", rules=[READ_PODS])
    uid = edge.uid("ServiceAccount", f"{ns}/app")
    register(kube, ns, way_in(edge))

    herd.edit(f"{ns}/app", cluster=ns)

    assert edge.accepts(herd.token(f"{ns}/app", other_than=first))
    assert edge.uid("ServiceAccount", f"{ns}/app") == uid


@pytest.mark.slow
def test_revoke_does_not_forget_a_token_that_it_cannot_reach(herd, kube, edge, ns):
    register(kube, ns, way_in(edge))
    stranded = herd.ready(f"{ns}/app", cluster=ns)
    kube.delete("Secret", f"tokenherd/{ns}")
    herd.wait_for(f"{ns}/app", "ClusterUnknown")
    herd.edit(f"{ns}/app", cluster="local")
    herd.token(f"{ns}/app", other_than=stranded)
    herd.stop()
    herd.nats.wipe()
    herd.start()

    result = tokenherd("revoke", "app", "-n", ns, "--timeout", "2s", KUBECONFIG=kube.sandbox.kubeconfig)

    assert result.returncode == 1 and f"Token {claims(stranded)['jti']} still works" in result.stdout
    register(kube, ns, way_in(edge))
    eventually(
        lambda: "revoke" in kube.get("ManagedToken", f"{ns}/app")["status"].get("handled", {}), "its end"
    )
    assert not edge.accepts(stranded)


@pytest.mark.slow
def test_neither_a_bad_server_name_nor_a_damaged_own_token_stops_anything(herd, kube, edge, ns):
    config = yaml.safe_load(way_in(edge))
    config["clusters"][0]["cluster"]["tls-server-name"] = ".a..b"
    register(kube, ns, yaml.safe_dump(config))
    own = f"tokenherd/{ns}-own"
    herd.declare(own, cluster=ns, serviceAccount={"name": "tokenherd-hub"}, secret={"labels": {LABEL: ns}})
    eventually(
        lambda: "tls-server-name" in condition(herd.wait_for(own, "ClusterUnknown"))["message"], "the cause"
    )
    register(kube, ns, way_in(edge))
    token = herd.token(own)
    herd.stop()
    kube.patch("Secret", f"{own}-token", {"stringData": {"token": "a\nb"}})

    herd.start()

    assert edge.accepts(herd.token(own, other_than=token))
    kube.delete("ManagedToken", own)
    eventually(lambda: not edge.managed("tokenherd"), "its anchors to go")
