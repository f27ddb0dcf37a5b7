"""What an install needs, and what is said about it."""

import msgspec
import pytest

from tests.support.preflight import ALL_VERBS, EXAMPLES, account, binding, grant, role, rule, selecting, thing
from tokenherd.cli.preflight.builtin import load_builtin
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.permissions import Kinds, Missing, Permission, Subject
from tokenherd.model.text.yaml import InvalidInput, to_yaml
from tokenherd.preflight import check
from tokenherd.preflight.rbac.objects import Rbac
from tokenherd.preflight.report.cluster_admin import route_to_admin
from tokenherd.preflight.report.fix import broad_grants, fix
from tokenherd.preflight.report.table import table

KINDS = Kinds(load_builtin().kinds)
SUBJECT, ME, APP = Subject.of_account("ci", "me"), account("ci", "me"), account("ci", "app")
WRITES_RBAC = grant("writer", ME, rule(ALL_VERBS, "*", [RBAC_GROUP]))
PODS, NODES = rule("get", "pods"), rule("get", "nodes")
GET_PODS = ("ci", "", "pods", "", "get", "")


def verdict_on(bundle, rbac=(), subject=SUBJECT):
    return check({"bundle": to_yaml(*bundle).encode()}, subject, "ci", KINDS, Rbac.of(rbac))


def missing(bundle, rbac=()):
    return {each.permission for each in verdict_on(bundle, rbac).missing}


def lifecycle(namespace, group, resource, name, named_in=None):
    by_name = {(named_in or namespace, group, resource, name, verb, "") for verb in ALL_VERBS.split()[1:]}
    return by_name | {(namespace, group, resource, "", "create", "")}


def watching(namespace, resource, name):
    return {(namespace, "", resource, name, verb, "") for verb in ("list", "watch")}


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (thing("Secret", "a"), lifecycle("ci", "", "secrets", "a")),
        (thing("Endpoints", "a", "shop"), lifecycle("shop", "", "endpoints", "a")),
        (thing("Node", "a", "ignored"), lifecycle("", "", "nodes", "a")),
        (
            thing("Namespace", "shop"),
            lifecycle("", "", "namespaces", "shop", named_in="shop") | watching("", "namespaces", "shop"),
        ),
        (
            thing("Secret", "a", metadata={"finalizers": ["a/b"]}),
            lifecycle("ci", "", "secrets", "a") | watching("ci", "secrets", "a"),
        ),
        (
            thing("Service", "a", spec={"type": "LoadBalancer"}),
            lifecycle("ci", "", "services", "a") | watching("ci", "services", "a"),
        ),
        (thing("Service", "a", spec={"type": "NodePort"}), lifecycle("ci", "", "services", "a")),
        (thing("Node", "a", "${NAMESPACE}"), lifecycle("", "", "nodes", "a")),
        (
            thing("Job", None, "", "batch/v1", metadata={"generateName": "a-"}),
            lifecycle("ci", "batch", "jobs", ""),
        ),
    ],
)
def test_an_object_needs_five_verbs_and_two_more_if_its_deletion_waits(manifest, expected):
    assert missing([manifest]) == expected


def may(verb, resource, *names, namespace="ci"):
    return grant("may", ME, rule(verb, resource, [RBAC_GROUP], names), namespace=namespace)


READER = role("reader", PODS, namespace="ci")
BIND_READER = binding("b", "reader", APP, namespace="ci", role_kind="Role")
EVERYTHING = {("", "*", "*", "", "*", ""), ("", "", "", "", "*", "*")}
GRANTS = {
    "a role needs its rules": ([READER], [], {GET_PODS}),
    "or escalate": ([READER], may("escalate", "roles"), set()),
    "a named escalate cannot create": ([READER], may("escalate", "roles", "reader"), {GET_PODS}),
    "but it can update": ([READER], [READER, *may("escalate", "roles", "reader")], set()),
    "escalate on the empty name cannot update": ([READER], may("escalate", "roles", ""), {GET_PODS}),
    "bind is not escalate": ([READER], may("bind", "roles"), {GET_PODS}),
    "escalate is not bind": ([READER, BIND_READER], may("escalate", "roles"), {GET_PODS}),
    "a named bind": ([BIND_READER], [READER, *may("bind", "roles", "reader")], set()),
    "a role that exists nowhere": ([BIND_READER], [], {("ci", RBAC_GROUP, "roles", "reader", "bind", "")}),
    "the role as it was counts too": ([role("reader", namespace="ci"), BIND_READER], [READER], {GET_PODS}),
    "a bare dash is the core group": (
        [role("r", rule("get", "pods", [None]), namespace="ci")],
        [],
        {GET_PODS},
    ),
    "an aggregating role": ([role("all", **selecting({"a": "b"}))], [], EVERYTHING),
    "a role that aggregated before": ([role("all")], [role("all", **selecting({"a": "b"}))], EVERYTHING),
    "what the bundle adds to an aggregated role": (
        [role("more", PODS, metadata={"labels": {"a": "b"}}), binding("b", "all", APP, namespace="ci")],
        [role("all", **selecting({"a": "b"})), *may("escalate", "clusterroles", namespace="")],
        {GET_PODS},
    ),
}


@pytest.mark.parametrize(("bundle", "rbac", "expected"), GRANTS.values(), ids=GRANTS)
def test_what_roles_and_bindings_need(bundle, rbac, expected):
    assert missing(bundle, WRITES_RBAC + rbac) == expected


def test_an_entry_is_spelled_as_in_the_contract():
    verdict = verdict_on(grant("r", APP, PODS, rule("get", urls="/metrics")), WRITES_RBAC)
    common = {
        "namespace": "",
        "apiGroup": "",
        "name": "",
        "verb": "get",
        "because": ["ClusterRole r", "ClusterRoleBinding r"],
    }
    assert msgspec.json.decode(msgspec.json.encode(verdict)) == {
        "allowed": False,
        "missing": [common | {"resource": "", "nonResourceURL": "/metrics"}, common | {"resource": "pods"}],
    }


def test_system_masters_may_do_anything():
    assert verdict_on([BIND_READER], subject=Subject.of_user("ada", ("system:masters",))).allowed


def test_a_binding_ahead_of_its_role_is_a_warning():
    rbac = WRITES_RBAC + grant("pods", ME, PODS)
    assert not verdict_on([READER, BIND_READER], rbac).warnings
    assert "comes before Role ci/reader" in verdict_on([BIND_READER, READER], rbac).warnings[0]


def test_a_crd_teaches_its_kind_wherever_it_stands():
    files = {"a": to_yaml(thing("Greeting", "a", "", "example.com/v1")).encode()}
    with pytest.raises(
        InvalidInput, match=r"a: document 1, line 1: unknown kind Greeting in example\.com/v1"
    ):
        check(files, SUBJECT, "ci", KINDS, Rbac())
    files["b"] = (EXAMPLES / "chart/crds/greetings.yaml").read_bytes()
    found = {each.permission for each in check(files, SUBJECT, "ci", KINDS, Rbac()).missing}
    assert found > lifecycle("ci", "example.com", "greetings", "a")


def test_a_placeholder_is_refused_where_the_namespace_counts():
    with pytest.raises(InvalidInput, match=r"'\$NAMESPACE' is not a valid name for a namespace"):
        verdict_on([thing("Secret", "a", "$NAMESPACE")])


def test_a_removed_version_names_the_served_one():
    with pytest.raises(InvalidInput, match="there is CronJob in batch/v1"):
        verdict_on([thing("CronJob", "a", "", "batch/v1beta1")])


def test_a_rule_that_multiplies_out_to_billions_is_refused():
    words = [f"w{number}" for number in range(300)]
    with pytest.raises(InvalidInput, match="with ClusterRole r, more than 100,000 permissions"):
        verdict_on([role("r", rule(" ".join(words), " ".join(words), words, words))])


@pytest.mark.parametrize(
    ("permission", "is_admin"),
    [
        (("", "*", "*", "", "*"), True),
        (("shop", "*", "*", "", "*"), False),
        (("", "", "secrets", "", "list"), True),
        (("kube-system", "", "secrets", "", "*"), True),
        (("", "", "secrets", "one", "get"), False),
        (("", RBAC_GROUP, "clusterroles", "", "bind"), True),
        (("", RBAC_GROUP, "clusterroles", "cluster-admin", "bind"), True),
        (("", RBAC_GROUP, "clusterroles", "view", "bind"), False),
        (("", RBAC_GROUP, "clusterroles", "", "create"), False),
        (("", "", "*/token", "", "create"), True),
    ],
)
def test_what_amounts_to_cluster_admin(permission, is_admin):
    assert bool(route_to_admin(Permission(*permission))) == is_admin


def test_the_table_flags_risks_and_keeps_a_name_on_its_line():
    verdict = verdict_on([role("a\n\x1b[2J", rule("get *", "secrets"), NODES)], WRITES_RBAC)
    assert table(verdict, SUBJECT, 1).splitlines()[:7] == [
        "ServiceAccount ci/me lacks 3 permissions to install 1 object.",
        "",
        "Cluster-wide",
        "  RESOURCE  NAME  VERBS  NEEDED BY",
        r"  nodes     -     get    ClusterRole a\n\x1b[2J",
        r"! secrets   -     *      ClusterRole a\n\x1b[2J",
        "",
    ]
    assert verdict.warnings[0].startswith("amounts to cluster-admin")
    assert [each.split(",")[0] for each in broad_grants(verdict.missing)] == ["grants * secrets cluster-wide"]


def test_a_second_fix_does_not_replace_the_first():
    first, second = (
        fix([Missing("ci", "", what, "", "get", ())], SUBJECT, {}) for what in ("pods", "secrets")
    )
    assert first[0]["metadata"] != second[0]["metadata"]


@pytest.mark.parametrize(
    ("inside", "kinds"),
    [([], set()), ([thing("Secret", "a", "new")], {"Namespace", "Role", "RoleBinding"})],
)
def test_the_fix_makes_a_namespace_only_to_put_a_role_in_it(inside, kinds):
    objects = fix(verdict_on([thing("Namespace", "new"), *inside]).missing, SUBJECT, {"new": {}})
    assert {each["kind"] for each in objects} == kinds | {"ClusterRole", "ClusterRoleBinding"}
