"""Grants that have no effect, definitions that are refused, and the limit on a namespace's audit events."""

import json

import anyio
import pytest

from tests.support import upstream
from tests.support.herd import Herd, kubeconfig_text, tokenherd
from tests.support.kube import condition
from tests.support.waiting import eventually
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.client import Cluster
from tokenherd.kube.http.transport import Transport
from tokenherd.model.refs import Ref
from tokenherd.planning.lookups import RoleExists
from tokenherd.reconciler.lookups.grants import GrantLookups

LIMIT = 20


@pytest.fixture(scope="module")
def herd(kube):
    kube.install_crd(tokenherd("crds", "--rbac-definition").stdout)
    sources = "managedtoken,rbacdefinition"
    with Herd(kube, TOKENHERD_SOURCES=sources, TOKENHERD_NAMESPACE_EVENT_LIMIT=LIMIT) as running:
        running.start("watcher", "reconciler", "reconciler")
        yield running
    kube.remove_crd(upstream.DEFINITIONS)


def cli(kube, *arguments):
    return tokenherd(*arguments, KUBECONFIG=kube.sandbox.kubeconfig)


def grants(kube, where, reason):
    def reached():
        found = condition(kube.get("ManagedToken", where), "GrantsEffective")
        return found.get("reason") == reason and found

    return eventually(reached, f"the grants of {where} to be {reason}")


@pytest.mark.parametrize("kind", ["Role", "ClusterRole"])
def test_the_condition_follows_the_role_and_the_token_stays(herd, kube, ns, kind):
    field, role = ("role", f"{ns}/{ns}") if kind == "Role" else ("clusterRole", ns)
    token = herd.ready(f"{ns}/app", bindings=[{field: ns}])
    assert grants(kube, f"{ns}/app", "RoleNotFound")["status"] == "False"

    kube.create(kind, role)
    assert grants(kube, f"{ns}/app", "Effective")["status"] == "True"

    herd.settle()
    kube.delete(kind, role)
    grants(kube, f"{ns}/app", "RoleNotFound")
    assert herd.token(f"{ns}/app") == token


def test_the_api_server_agrees_on_what_grants_nothing_and_status_shows_it(herd, kube, ns):
    rules = [{"apiGroups": [""], "resources": ["nodes", "namespaces"], "verbs": ["get"]}]
    token = herd.ready(f"{ns}/app", bindings=[{"clusterRole": "veiw"}], rules=rules)

    shown = cli(kube, "status", "-n", ns)

    assert shown.returncode == 1
    for said in ("Degraded", "Did you mean 'view'?", "nodes is cluster-scoped"):
        assert said in shown.stdout
    assert "namespaces" not in shown.stdout
    assert kube.allows(token, "get", "namespaces", ns) and not kube.allows(token, "get", "nodes")


def test_owners_share_discovery_and_the_list_of_roles(herd, kube, ns):
    mark, rules = herd.mark(), [{"apiGroups": [""], "resources": ["pod"], "verbs": ["get"]}]
    for number in range(20):
        herd.declare(f"{ns}/app-{number}", bindings=[{"clusterRole": "veiw"}], rules=rules)
    for number in range(20):
        assert "Did you mean 'pods'?" in grants(kube, f"{ns}/app-{number}", "RoleNotFound")["message"]

    paths = [each["requestURI"].partition("?")[0] for each in herd.requests(mark)[0]]
    assert paths.count("/apis/rbac.authorization.k8s.io/v1/clusterroles") + paths.count("/apis") < 20
    assert herd.story(ns).count(("token.issued", "Requested")) == 20  # A first roll-out is not limited.


@pytest.mark.parametrize(("verb", "answers"), [("list", [True, False]), ("watch", ["forbidden"] * 2)])
def test_cluster_roles_are_checked_with_the_right_to_list_and_without_it_nothing_fails(
    kube, ns, tmp_path, verb, answers
):
    kube.create("ServiceAccount", f"{ns}/it")
    kube.kubectl("create", "clusterrole", ns, f"--verb={verb}", "--resource=clusterroles")
    kube.kubectl("create", "clusterrolebinding", ns, f"--clusterrole={ns}", f"--serviceaccount={ns}:it")
    token = kube.mint(f"{ns}/it")
    eventually(lambda: kube.allows(token, verb, "clusterroles", group=upstream.RBAC_GROUP), "the right")
    (tmp_path / "config").write_text(kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, token))

    async def ask(cluster):
        async with Transport(load_config(str(tmp_path / "config"), None)) as transport:
            lookups, roles = (
                GrantLookups(),
                (Ref(cluster, "ClusterRole", "", name) for name in ("view", "veiw")),
            )
            return [await lookups.answer(RoleExists(role), Cluster(cluster, transport)) for role in roles]

    for cluster in ("local", "edge"):
        found = anyio.run(ask, cluster)
        assert ["forbidden" if "is forbidden" in str(each) else each for each in found] == answers


def test_plan_foresees_just_what_the_api_server_refuses_of_a_definition(herd, kube, ns):
    subjects = {
        "good": {"kind": "ServiceAccount", "name": "robot.x", "namespace": ns},
        "homeless": {"kind": "ServiceAccount", "name": "robot"},
        "capital": {"kind": "ServiceAccount", "name": "Robot", "namespace": ns},
        "nameless": {"kind": "User", "name": ""},
        "odd": {"kind": "Group", "name": "A b/c"},
    }
    refused = set()
    for name, subject in subjects.items():
        entry = {"name": "a", "subjects": [subject], "clusterRoleBindings": [{"clusterRole": "veiw"}]}
        kube.create("RBACDefinition", name, rbacBindings=[entry])
        body = {"metadata": {"name": name}, "subjects": [subject]}
        body["roleRef"] = upstream.role_ref("veiw", "ClusterRole")
        path = kube.path("ClusterRoleBinding") + "?dryRun=All"
        if kube.call("POST", path, allow=(422,), json=body) is None:
            refused.add(name)

    herd.settle()
    plan, rows = (
        json.loads(cli(kube, command, "--source", "rbacdefinition", "-o", "json").stdout)
        for command in ("plan", "status")
    )

    assert {problem["owner"]["name"] for problem in plan["problems"]} == refused
    assert {row["name"] for row in rows if row["state"] == "Failing"} == refused
    assert {row["name"] for row in rows if "'view'?" in row["message"]} == {"good", "odd"}


@pytest.mark.slow
def test_status_has_the_cause_when_a_quota_refuses_a_definitions_binding(herd, kube, ns):
    def row():
        rows = json.loads(cli(kube, "status", "--source", "rbacdefinition", "-o", "json").stdout)
        return next(each for each in rows if each["name"] == ns)

    hard = {"count/rolebindings.rbac.authorization.k8s.io": "0"}
    kube.create("ResourceQuota", f"{ns}/none", spec={"hard": hard})
    kube.patch("ResourceQuota", f"{ns}/none", {"status": {"hard": hard, "used": hard}}, "/status")
    roles = [{"clusterRole": "view", "namespace": ns}]
    entry = {"name": "a", "subjects": [{"kind": "User", "name": "jane"}], "roleBindings": roles}
    kube.create("RBACDefinition", ns, rbacBindings=[entry])

    failing = eventually(lambda: (found := row())["state"] == "Failing" and found, "the refusal to show")
    assert failing["reason"] == "Forbidden" and "exceeded quota" in failing["message"]

    kube.delete("ResourceQuota", f"{ns}/none")
    eventually(lambda: row()["state"] == "Ready", "the binding to be made")


@pytest.mark.slow
def test_workers_share_a_namespaces_limit_and_a_revocation_still_kills(herd, kube, ns):
    def rotate(value):
        kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"annotations": {"tokenherd.io/rotate": value}}})

        def outcome():
            owner = kube.get("ManagedToken", f"{ns}/app")
            done = owner["status"].get("handled", {}).get("rotate") == value
            return condition(owner, "Throttled").get("reason") or (done and "done")

        return eventually(outcome, "the rotation to be made or to wait")

    herd.ready(f"{ns}/app")
    before = len(herd.story(ns))
    assert "RateLimited" in (rotate(str(number)) for number in range(LIMIT))
    assert LIMIT < len(herd.story(ns, before)) <= LIMIT + 3
    assert sum(each.metric("tokenherd_rate_limited_total") for each in herd.running("reconciler"))
    assert "--namespace-event-limit" in cli(kube, "status", "-n", ns).stdout

    token = herd.token(f"{ns}/app")
    kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"annotations": {"tokenherd.io/revoke": "1"}}})
    herd.wait_for(f"{ns}/app", "RateLimited")
    assert not kube.anchors(ns) and not kube.accepts(token)
    assert kube.accepts(herd.ready(f"{kube.namespace()}/app"))
