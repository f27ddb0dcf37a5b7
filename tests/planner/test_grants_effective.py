"""The condition GrantsEffective, against the kinds that a real API server was seen to serve."""

import pytest

from tests.support.planner import Simulation, ref_of
from tokenherd.cli.preflight.builtin import load_builtin
from tokenherd.kube.errors import ApiError
from tokenherd.model.permissions import Kinds
from tokenherd.planning.lookups import RoleExists, RoleNames, ServedKinds
from tokenherd.planning.objects.grants import LONGEST_RECHECK, MOST_FAULTS
from tokenherd.sources import SOURCES

KINDS = Kinds(load_builtin().kinds)
OWNER = ref_of("ManagedToken", "ci/app")


@pytest.fixture
def cluster():
    cluster = Simulation("ci")

    def names(lookup):
        roles = cluster.all("Role" if lookup.namespace else "ClusterRole")
        return frozenset(seen.ref.name for seen in roles)

    cluster.answers[RoleExists] = lambda lookup: bool(cluster.store.objects.get(lookup.role))
    cluster.answers |= {RoleNames: names, ServedKinds: lambda _: KINDS}
    cluster.create("ClusterRole", "view")
    cluster.create("Role", "ci/reader")
    return cluster


def grants(cluster, **spec):
    cluster.create("ManagedToken", "ci/app", spec=spec)
    cluster.settle()
    return cluster.condition("ci/app", "GrantsEffective")


def state(cluster):
    return SOURCES["managedtoken"].summary(cluster.get("ManagedToken", "ci/app"), cluster.store.now).state


def rule(groups, resources, verbs="get", **more):
    return {"apiGroups": groups.split(","), "resources": resources.split(), "verbs": verbs.split(), **more}


@pytest.mark.parametrize(
    ("asked", "reason", "said"),
    [
        (rule("", "nodes"), "ClusterScopedResource", "nodes is cluster-scoped"),
        (rule("*", "pods nodes/proxy", "*"), "ClusterScopedResource", "nodes is cluster-scoped"),
        (rule("", "namespaces", "get list"), "ClusterScopedResource", "cannot grant list on it"),
        (rule("", "pod"), "UnknownResource", "Did you mean 'pods'?"),
        (rule("", "ConfigMaps"), "UnknownResource", "Did you mean 'configmaps'?"),
        (rule("", "pods/logs"), "UnknownResource", "Did you mean 'pods/log'?"),
        (rule("", "deployments"), "UnknownResource", 'deployments is in the API group "apps"'),
        (rule("v1", "pods"), "UnknownResource", 'pods is in the API group ""'),
        (rule("apps/v1", "*"), "UnknownResource", "Did you mean 'apps'?"),
        (rule("example.com", "widgets"), "UnknownResource", "no API group 'example.com'."),
        (rule("", "pods", "get lsit"), "UnknownVerb", "Did you mean 'list'?"),
        (rule("", "nodes", "gte"), "UnknownVerb", "nodes is cluster-scoped"),
        (rule("", "pods", "GET"), "UnknownVerb", "Did you mean 'get'?"),
        (rule("", "pods", "read"), "UnknownVerb", "Did you mean 'get'?"),
        (rule("", "pods", resourceNames=["*"]), "WildcardResourceName", "takes no wildcard"),
    ],
)
def test_a_rule_that_grants_nothing_is_named_and_ready_stays(cluster, asked, reason, said):
    found = grants(cluster, rules=[rule("", "pods"), asked])

    assert (found["status"], found["reason"]) == ("False", reason)
    assert found["message"].startswith("rules[1]: ") and said in found["message"]
    assert (cluster.condition("ci/app")["status"], state(cluster)) == ("True", "Degraded")


@pytest.mark.parametrize(
    "asked",
    [
        rule("*", "*", "*"),
        rule(",apps,extensions", "pods deployments deployments/scale pods/log */status", "get patch"),
        rule("apps", "deployments/finalizers", "update"),
        rule("", "namespaces", "get patch"),
        rule("rbac.authorization.k8s.io", "clusterroles", "bind"),
        rule("tokenherd.io", "clusters", "use"),
        rule("", "serviceaccounts/token", "create subscribe"),
    ],
)
def test_an_unusual_rule_that_works_is_no_fault(cluster, asked):
    assert grants(cluster, rules=[asked])["status"] == "True"
    assert state(cluster) == "Ready"


@pytest.mark.parametrize(
    ("bound", "ending"),
    [
        ({"clusterRole": "veiw"}, "Did you mean 'view'?"),
        ({"role": "raeder"}, "Did you mean 'reader'?"),
        ({"role": "view"}, "write clusterRole: view."),
        ({"clusterRole": "auditor", "clusterWide": True}, "so its binding grants nothing."),
    ],
)
def test_a_missing_role_comes_with_the_nearest_name(cluster, bound, ending):
    found = grants(cluster, bindings=[bound])

    assert (found["status"], found["reason"]) == ("False", "RoleNotFound")
    assert found["message"].endswith(ending)


@pytest.mark.parametrize("skew", [0, 900, -900])
def test_a_missing_role_is_looked_for_less_and_less_often_and_one_that_exists_is_only_watched(cluster, skew):
    cluster.skew = skew
    grants(cluster, bindings=[{"clusterRole": "late"}])
    waits = []
    for _ in range(10):
        waits.append(round(cluster.plans[OWNER].due - skew - cluster.store.now))
        cluster.wait(waits[-1])
    assert waits == [5, 5, 10, 20, 40, 80, 160, 320, LONGEST_RECHECK, LONGEST_RECHECK]

    role = cluster.create("ClusterRole", "late")
    cluster.wait(LONGEST_RECHECK)

    assert cluster.condition("ci/app", "GrantsEffective")["status"] == "True"
    assert role.ref in cluster.plans[OWNER].state.dependencies
    assert cluster.plans[OWNER].due > cluster.store.now + 3600


def test_no_right_to_check_leaves_the_owner_ready(cluster):
    cluster.answers |= dict.fromkeys((RoleExists, ServedKinds), lambda _: "forbidden")

    found = grants(cluster, bindings=[{"clusterRole": "view"}], rules=[rule("", "pods")])

    assert (found["status"], found["reason"], state(cluster)) == ("Unknown", "CannotCheck", "Ready")


def test_a_binding_that_is_refused_is_not_effective(cluster):
    refused = ref_of("RoleBinding", "ci/tokenherd:ci:app:clusterrole:view")
    cluster.refused[refused] = ApiError(403, "Forbidden", "no")

    assert grants(cluster, bindings=[{"clusterRole": "view"}])["reason"] == "NotGranted"


def test_only_the_first_faults_are_worked_out(cluster):
    found = grants(cluster, rules=[rule("", " ".join(f"thing{n}" for n in range(100)))] * 256)

    assert found["message"].count("rules[") == MOST_FAULTS
