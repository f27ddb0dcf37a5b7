"""What an owner has in other namespaces goes when it should, whatever the journal knows."""

import copy

import pytest
from msgspec.structs import replace

from tests.support.planner import Simulation, forge, made_by_tokenherd, ref_of
from tokenherd.model.events.reasons import Problem, Reason

OWNER = ref_of("ManagedToken", "ci/app")
ELSEWHERE = {
    "serviceAccount": {"namespace": "prod"},
    "bindings": [{"clusterRole": "view", "namespace": "staging"}],
}
BOT = {"kind": "ServiceAccount", "name": "bot", "namespace": "ci"}
AT_HOME = {"name": "dev", "subjects": [BOT]}
DEFINITION = {
    "name": "dev",
    "subjects": [BOT, BOT | {"namespace": "prod"}],
    "roleBindings": [{"clusterRole": "view", "namespace": "staging"}],
}
OWNERS = {
    "ManagedToken": ("ci/app", {"spec": ELSEWHERE}, {"spec": dict.fromkeys(ELSEWHERE)}),
    "RBACDefinition": ("team", {"rbacBindings": [DEFINITION]}, {"rbacBindings": [AT_HOME]}),
}


@pytest.fixture
def cluster():
    cluster = Simulation("ci", "prod", "staging", "tenant", "edge:/prod", "edge:/staging")
    cluster.create("ServiceAccount", "tenant/default")
    cluster.wait(60)
    return cluster


def elsewhere(cluster):
    return [seen.ref for seen in made_by_tokenherd(cluster) if seen.ref.namespace != "ci"]


def as_before_an_upgrade(cluster):
    for owner, (state, *rest) in cluster.journal.items():
        cluster.journal[owner] = (replace(state, asked=None), *rest)


@pytest.mark.parametrize("journal", [lambda _: None, Simulation.lose_nats, as_before_an_upgrade])
@pytest.mark.parametrize("change", ["edit", "replace", "delete"])
@pytest.mark.parametrize("kind", OWNERS)
@pytest.mark.parametrize("listed_late", [False, True])
def test_it_is_removed_with_events(cluster, kind, change, journal, listed_late):
    where, before, after = OWNERS[kind]
    cluster.create(kind, where, **before)
    cluster.settle()
    cluster.wait(601)
    had, since = {ref for ref in elsewhere(cluster) if ref.kind != "Secret"}, len(cluster.events)

    journal(cluster)
    if change == "edit":
        cluster.patch(kind, where, **after)
    else:
        cluster.delete(kind, where)
    if change == "replace":
        cluster.create(kind, where, **after)
    if listed_late:
        cluster.unlisted = had
        cluster.settle()
        cluster.wait(30)
        cluster.unlisted = set()
    cluster.settle()

    assert elsewhere(cluster) == []
    assert had <= {
        event.data.object.ref for event in cluster.events[since:] if event.what.endswith("deleted")
    }


def test_the_status_makes_up_for_a_journal_that_was_put_back(cluster):
    cluster.create("ManagedToken", "ci/app", spec={})
    cluster.settle()
    older = copy.deepcopy(cluster.journal)
    cluster.patch("ManagedToken", "ci/app", spec=ELSEWHERE)
    cluster.settle()

    cluster.journal = older
    cluster.patch("ManagedToken", "ci/app", spec=dict.fromkeys(ELSEWHERE))
    cluster.settle()

    assert elsewhere(cluster) == []


@pytest.mark.parametrize("change", ["edit", "delete"])
@pytest.mark.parametrize("place", [{"cluster": "edge"}, {}])
def test_a_grant_beside_the_account_goes_though_no_record_of_it_is_left(cluster, place, change):
    """As when NATS loses its last second, and the status was not written yet."""
    cluster.create("ManagedToken", "ci/app", spec={"serviceAccount": {"namespace": "prod"}, **place})
    cluster.settle()
    cluster.wait(601)
    older, had, stops = copy.deepcopy(cluster.journal), elsewhere(cluster), 0
    cluster.patch("ManagedToken", "ci/app", spec={"bindings": [{"clusterRole": "edit"}]})
    while elsewhere(cluster) == had:
        cluster.stop_after = (stops := stops + 1)
        assert cluster.reconcile(OWNER) is None

    cluster.journal = older
    if change == "edit":
        cluster.patch("ManagedToken", "ci/app", spec={"bindings": None})
    else:
        cluster.delete("ManagedToken", "ci/app")
    cluster.settle()

    assert elsewhere(cluster) == (had if change == "edit" else [])


@pytest.mark.parametrize("stop_after", range(12))
def test_what_a_dead_worker_made_goes_after_another_edit(cluster, stop_after):
    cluster.create("ManagedToken", "ci/app", spec={})
    cluster.settle()
    cluster.patch("ManagedToken", "ci/app", spec=ELSEWHERE)
    cluster.stop_after = stop_after
    assert cluster.reconcile(OWNER) is None

    cluster.patch("ManagedToken", "ci/app", spec=dict.fromkeys(ELSEWHERE))
    cluster.settle()

    assert elsewhere(cluster) == []


def test_a_cluster_that_returns_long_after_nats_was_lost_is_cleaned(cluster):
    cluster.create("ManagedToken", "ci/app", spec=ELSEWHERE | {"cluster": "edge"})
    cluster.settle()
    cluster.unavailable["edge"] = Problem(Reason.CLUSTER_UNKNOWN, "edge", "It is away.")
    cluster.patch("ManagedToken", "ci/app", spec=dict.fromkeys([*ELSEWHERE, "cluster"]))
    cluster.settle()
    cluster.wait(60)
    cluster.lose_nats()
    cluster.unlisted = set(elsewhere(cluster))
    cluster.settle()
    cluster.wait(7200)
    assert len(elsewhere(cluster)) == 3

    cluster.unavailable, cluster.unlisted = {}, set()
    cluster.settle()

    assert elsewhere(cluster) == []


@pytest.mark.parametrize("lose_nats", [False, True])
def test_a_forgery_neither_fakes_a_tokens_death_nor_hides_it(cluster, lose_nats):
    cluster.create("ManagedToken", "ci/app", spec=ELSEWHERE)
    cluster.settle()
    cluster.wait(10)
    token, since = cluster.token("ci/app-token"), len(cluster.events)

    forge(cluster, OWNER)
    if lose_nats:
        cluster.lose_nats()
    assert cluster.settle() == [] and cluster.story(since) == []

    cluster.delete("ServiceAccount", "prod/app")
    cluster.settle()
    (death,) = (event.data for event in cluster.events if event.what == "token.invalidated")
    assert (death.token_id, death.object.namespace) == (token, "prod")
