"""What waits while a namespace is over its limit or another writer fights, and what never does."""

import pytest

from tests.support.planner import Simulation
from tokenherd.model.objects import Endpoint
from tokenherd.planning.lookups import LimitUsed
from tokenherd.planning.rate_limits import (
    CONTESTED_FROM,
    FREE_REPAIR_EVERY,
    FREE_REWRITES,
    LONGEST_WAIT,
    REMOVALS_UNTIL,
    REPAIR_GAP,
    REWRITE_EVERY,
    SLOWED_FROM,
)
from tokenherd.sources import SOURCES

BINDING = ("RoleBinding", "ci/tokenherd:ci:app:clusterrole:view")


@pytest.fixture
def cluster():
    cluster = Simulation("ci", "other")
    cluster.create("ManagedToken", "ci/app", spec={"bindings": [{"clusterRole": "view"}]})
    cluster.settle()
    cluster.events.clear()
    return cluster


def use(cluster, share):
    cluster.answers[LimitUsed] = lambda lookup: share if lookup.namespace.name == "ci" else 0


def request(cluster, what, value="1"):
    cluster.patch("ManagedToken", "ci/app", {"annotations": {f"tokenherd.io/{what}": value}})
    cluster.settle()


def edit(cluster, **spec):
    cluster.patch("ManagedToken", "ci/app", spec=spec)
    cluster.settle()


def undo(cluster, kind, where, after=1):
    cluster.wait(after)
    cluster.delete(kind, where)
    cluster.settle()


def summary(cluster, where="ci/app"):
    found = SOURCES["managedtoken"].summary(cluster.get("ManagedToken", where), cluster.store.now)
    return found.state, found.reason


def test_rotations_wait_with_no_event_or_further_write_and_go_ahead_by_themselves(cluster):
    token = cluster.token("ci/app-token")
    use(cluster, 1.5)
    request(cluster, "rotate")
    steps = len(cluster.steps)
    for value in "2345":
        request(cluster, "rotate", value)
    cluster.wait(3600)

    assert (cluster.token("ci/app-token"), cluster.story(), len(cluster.steps)) == (token, [], steps)
    assert (cluster.condition("ci/app")["status"], summary(cluster)) == ("True", ("Failing", "RateLimited"))

    use(cluster, 0.9)
    cluster.wait(LONGEST_WAIT)
    assert cluster.status("ci/app")["handled"] == {"rotate": "5"}
    assert summary(cluster) == ("Ready", "")


@pytest.mark.parametrize("how", ["revoke", "revoke-token", "disable", "delete"])
def test_a_token_is_killed_however_far_over_the_limit(cluster, how):
    token = cluster.token("ci/app-token")
    use(cluster, REMOVALS_UNTIL + 1)

    if how == "disable":
        edit(cluster, disabled=True)
    elif how == "delete":
        undo(cluster, "ManagedToken", "ci/app")
    else:
        request(cluster, how, token)

    assert not cluster.accepts(token)
    assert [what for what, _ in cluster.story()] == ["token.revoked"]


def test_the_replacement_of_a_revoked_token_comes_once_there_is_room(cluster):
    use(cluster, 1.5)
    request(cluster, "revoke")
    assert cluster.condition("ci/app")["reason"] == "RateLimited"

    use(cluster, 0)
    cluster.wait(LONGEST_WAIT)
    assert cluster.accepts(cluster.token("ci/app-token"))


@pytest.mark.parametrize("skew", [0, 86400, -86400])
def test_a_rotation_that_waits_holds_up_no_renewal(cluster, skew):
    cluster.skew = skew
    use(cluster, 1.5)
    request(cluster, "rotate")
    assert cluster.story() == []

    for _ in range(72):
        cluster.wait(3600)
        assert cluster.accepts(cluster.token("ci/app-token"))


def test_a_dead_token_is_replaced_at_once_but_not_again_and_again(cluster):
    use(cluster, 1.5)
    undo(cluster, "ServiceAccount", "ci/app")
    assert cluster.accepts(cluster.token("ci/app-token"))

    undo(cluster, "ServiceAccount", "ci/app")
    assert not cluster.accepts(cluster.token("ci/app-token"))
    cluster.wait(FREE_REPAIR_EVERY + 1)
    assert cluster.accepts(cluster.token("ci/app-token"))

    undo(cluster, "ServiceAccount", "ci/app")
    told = len(cluster.events)
    for _ in range(5):
        cluster.create("ServiceAccount", "ci/app")
        cluster.settle()
        undo(cluster, "ServiceAccount", "ci/app")
    assert (cluster.story(told), summary(cluster)) == ([], ("Failing", "RateLimited"))


def test_new_owners_and_invalid_edits_cause_no_events_and_other_namespaces_go_on(cluster):
    use(cluster, 1.5)
    for where in ("ci/new", "other/new"):
        cluster.create("ManagedToken", where, spec={})
    for labels in ({"tokenherd.io/x": "y"}, None) * 3:
        edit(cluster, secret={"labels": labels})

    assert {event.data.owner.namespace for event in cluster.events} == {"other"}
    assert summary(cluster, "ci/new") == ("Failing", "RateLimited")
    assert summary(cluster, "other/new") == ("Ready", "")


def test_a_binding_is_removed_over_the_limit_but_not_before_its_replacement_is_made(cluster):
    use(cluster, 1.5)
    edit(cluster, bindings=[{"clusterRole": "edit"}])
    assert cluster.get(*BINDING)

    edit(cluster, bindings=[])
    assert not cluster.get(*BINDING)


def test_reconcilers_with_different_addresses_do_not_rewrite_in_a_loop(cluster):
    token, first = cluster.token("ci/app-token"), len(cluster.steps)
    for server in ["https://new.example", "https://k8s.example"] * 50:
        cluster.endpoints["local"] = Endpoint(server, "a CA")
        cluster.wait(0.1)
        cluster.settle()
        assert cluster.status("ci/app")["server"] in cluster.secret("ci/app-token")["kubeconfig"]
    assert cluster.story() == [("secret.updated", "KubeconfigChanged")] * FREE_REWRITES
    assert len(cluster.steps) - first == 2 * FREE_REWRITES and summary(cluster) == ("Ready", "")
    assert cluster.status("ci/app")["server"] == "https://new.example"

    cluster.wait(REWRITE_EVERY)
    assert cluster.status("ci/app")["server"] == "https://k8s.example"
    assert "https://k8s.example" in cluster.secret("ci/app-token")["kubeconfig"]

    edit(cluster, secret={"server": "https://asked.example"})
    assert "https://asked.example" in cluster.secret("ci/app-token")["kubeconfig"]
    assert cluster.token("ci/app-token") == token


def test_a_fight_is_told_once_and_slowed_and_forgotten_when_it_ends(cluster):
    for _ in range(CONTESTED_FROM - 1):
        undo(cluster, *BINDING, after=10)
    assert summary(cluster) == ("Ready", "")

    for _ in range(SLOWED_FROM - CONTESTED_FROM + 1):
        undo(cluster, *BINDING, after=0.1)
        assert cluster.get(*BINDING) and summary(cluster) == ("Failing", "Conflict")
    told = len(cluster.events)
    for _ in range(52):
        undo(cluster, *BINDING, after=0.1)
        assert summary(cluster) == ("Failing", "Conflict")
    assert cluster.story(told) == [("rolebinding.created", "ObjectDeleted")] * 5

    cluster.wait(REPAIR_GAP + 1)
    assert cluster.get(*BINDING) and summary(cluster) == ("Ready", "")
    health = [told for told in cluster.story() if told[0].startswith("reconcile.")]
    assert health == [("reconcile.failed", "Conflict"), ("reconcile.recovered", "Recovered")]
