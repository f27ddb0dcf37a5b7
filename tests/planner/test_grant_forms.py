"""Inline rules, lists of namespaces, selectors, an account's metadata, and orphans."""

import pytest

from tests.support.planner import Simulation, made_by_tokenherd

PODS, JOBS = ([{"apiGroups": [""], "resources": [each], "verbs": ["get"]}] for each in ("pods", "jobs"))
TEAM_A = {"matchLabels": {"team": "a"}}
RULES = "tokenherd:ci:app:rules"


@pytest.fixture
def cluster():
    return Simulation("ci", "staging", "prod", "edge:/ci", "edge:/web")


def bound_in(cluster):
    return {(seen.ref.cluster, seen.ref.namespace) for seen in cluster.all("RoleBinding")}


def label(cluster, namespace, team):
    cluster.patch("Namespace", namespace, {"labels": {"team": team}})


def test_entries_share_one_role_in_each_place_and_a_missing_namespace_stops_no_other(cluster):
    bindings = [
        {"rules": PODS, "namespaces": ["staging", "prod", "gone", "prod"]},
        {"rules": JOBS, "namespace": "prod"},
    ]
    token = cluster.ready("ci/app", bindings=bindings)

    rules = {seen.ref.namespace: seen.fields["rules"] for seen in cluster.all("Role")}
    assert rules == {"staging": PODS, "prod": PODS + JOBS}
    assert cluster.accepts(token) and cluster.condition("ci/app")["reason"] == "NamespaceNotFound"


def test_someone_elses_cluster_role_of_that_name_is_never_bound(cluster):
    cluster.create("ClusterRole", RULES, rules=JOBS)
    cluster.ready("ci/app", bindings=[{"rules": PODS, "clusterWide": True}])

    assert cluster.condition("ci/app")["reason"] == "Conflict" and not cluster.all("ClusterRoleBinding")


@pytest.mark.parametrize("journal_is_lost", [False, True])
def test_a_selector_follows_the_namespaces_of_the_accounts_cluster(cluster, journal_is_lost):
    for namespace in ("staging", "edge:/web"):
        label(cluster, namespace, "a")
    cluster.ready("ci/app", cluster="edge", bindings=[{"rules": PODS, "namespaceSelector": TEAM_A}])
    cluster.ready("ci/here", bindings=[{"clusterRole": "view", "namespaceSelector": TEAM_A}])
    assert bound_in(cluster) == {("edge", "web"), ("local", "staging")}

    for namespace, team in {"staging": "b", "prod": "a", "edge:/web": None, "edge:/ci": "a"}.items():
        label(cluster, namespace, team)
    if journal_is_lost:
        cluster.lose_nats()
    cluster.settle()
    assert bound_in(cluster) == {("edge", "ci"), ("local", "prod")} and len(cluster.all("Role")) == 1


def test_a_selector_that_is_not_valid_grants_nothing_and_stops_nothing_else(cluster):
    bad = {"matchLabels": {"no such key": "a"}}
    token = cluster.ready("ci/app", rules=PODS, bindings=[{"role": "a", "namespaceSelector": bad}])

    assert cluster.accepts(token) and bound_in(cluster) == {("local", "ci")}
    assert "spec.bindings[0] grants nothing" in cluster.condition("ci/app")["message"]


def test_an_accounts_labels_and_annotations_are_kept_and_dropped_and_others_stay(cluster):
    cluster.ready("ci/app", serviceAccount={"labels": {"use": "true"}, "annotations": {"arn": "one"}})
    cluster.patch(
        "ServiceAccount", "ci/app", {"labels": {"use": None, "theirs": "x"}, "annotations": {"arn": "two"}}
    )
    cluster.settle()
    account = cluster.get("ServiceAccount", "ci/app")
    assert (account.labels["use"], account.annotations["arn"]) == ("true", "one")

    cluster.ready("ci/app", serviceAccount={"labels": None, "annotations": None})
    account = cluster.get("ServiceAccount", "ci/app")
    assert account.labels.keys() & {"use", "theirs"} == {"theirs"}
    assert cluster.steps[-2].body["metadata"]["annotations"]["arn"] is None


def test_owners_that_disagree_about_a_key_do_not_fight(cluster):
    for name in ("web", "app"):
        cluster.ready(f"ci/{name}", serviceAccount={"name": "shared", "annotations": {"arn": name}})
    assert cluster.get("ServiceAccount", "ci/shared").annotations["arn"] == "web"
    assert "ManagedToken ci/web gives arn" in cluster.condition("ci/app")["message"]

    cluster.delete("ManagedToken", "ci/web")
    cluster.settle()
    assert cluster.get("ServiceAccount", "ci/shared").annotations["arn"] == "app"
    assert cluster.condition("ci/app")["status"] == "True"


def test_someone_elses_account_gets_no_labels(cluster):
    theirs = cluster.create("ServiceAccount", "ci/app")
    cluster.ready("ci/app", serviceAccount={"labels": {"use": "true"}})

    assert cluster.get("ServiceAccount", "ci/app") == theirs
    assert "labels were not added" in cluster.condition("ci/app")["message"]


ORPHAN = {
    "deletionPolicy": "Orphan",
    "serviceAccount": {"labels": {"use": "true"}, "imagePullSecrets": ["registry"]},
    "bindings": [{"rules": PODS, "namespace": "prod"}, {"rules": JOBS, "clusterWide": True}],
}


def contents(cluster):
    kept = (seen for seen in cluster.all() if seen.ref.kind != "ManagedToken")
    return {seen.uid: (seen.fields, seen.labels.get("use")) for seen in kept if "anchor" not in seen.ref.name}


@pytest.mark.parametrize("stop_after", [None, *range(0, 14, 2)])
@pytest.mark.parametrize("journal_is_lost", [False, True])
def test_orphans_stay_and_their_token_works_until_it_expires(cluster, stop_after, journal_is_lost):
    token, before = cluster.ready("ci/app", **ORPHAN), contents(cluster)
    cluster.delete("ManagedToken", "ci/app")
    if journal_is_lost:
        cluster.lose_nats()
    cluster.stop_after = stop_after
    cluster.settle()
    cluster.stop_after = None
    cluster.wait(23 * 3600)

    assert contents(cluster) == before and cluster.accepts(token)
    assert [seen.labels.get("tokenherd.io/token-id") for seen in made_by_tokenherd(cluster)] == [token]
    assert cluster.story()[-1] == ("serviceaccount.updated", "Orphaned")
    cluster.wait(3601)
    assert contents(cluster) == before and not made_by_tokenherd(cluster) and len(cluster.store.minted) == 1


def test_a_new_owner_of_the_same_name_takes_the_orphans_back_and_no_other_does(cluster):
    old, before = cluster.ready("ci/app", **ORPHAN), contents(cluster)
    cluster.delete("ManagedToken", "ci/app")
    cluster.settle()
    cluster.ready("ci/other", serviceAccount={"name": "app"}, secret={"name": "app-token"})
    assert cluster.condition("ci/other")["reason"] == "Conflict"
    cluster.delete("ManagedToken", "ci/other")
    cluster.settle()
    assert contents(cluster) == before and cluster.accepts(old)

    new = cluster.ready("ci/app", **ORPHAN | {"deletionPolicy": "Delete"})
    assert contents(cluster) == before and cluster.accepts(new) and not cluster.accepts(old)
    cluster.delete("ManagedToken", "ci/app")
    cluster.settle()
    assert {seen.ref.kind for seen in cluster.all()} == {"Namespace", "CustomResourceDefinition"}


def test_a_shared_account_that_one_owner_orphaned_outlives_the_other_too(cluster):
    token = cluster.ready("ci/app", deletionPolicy="Orphan")
    cluster.ready("ci/web", serviceAccount={"name": "app"})
    for name in ("app", "web"):
        cluster.delete("ManagedToken", f"ci/{name}")
        cluster.settle()

    assert cluster.accepts(token) and not cluster.get("ServiceAccount", "ci/app").labels


def test_the_policy_can_change_with_no_new_token_and_spares_nothing_that_an_edit_drops(cluster):
    token = cluster.ready("ci/app", rules=PODS, bindings=[{"clusterRole": "view"}])
    since = len(cluster.events)
    assert cluster.ready("ci/app", deletionPolicy="Orphan") == token
    assert {reason for _, reason in cluster.story(since)} == {"SpecChanged"}

    cluster.ready("ci/app", rules=None)
    assert not cluster.all("Role")
    cluster.ready("ci/app", deletionPolicy=None)
    cluster.delete("ManagedToken", "ci/app")
    cluster.settle()
    assert not cluster.accepts(token) and not cluster.all("RoleBinding")
