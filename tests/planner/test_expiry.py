"""spec.expiresAt and token.renewBefore, on a clock of the test's own."""

import random

import pytest

from tests.support.planner import Simulation, made_by_tokenherd
from tokenherd.model.text.times import rfc3339
from tokenherd.planning.lookups import LimitUsed

RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
GRANTS = {
    "rules": RULES,
    "bindings": [{"rules": RULES, "namespace": "staging"}, {"clusterRole": "view", "clusterWide": True}],
}
HOUR = 3600


@pytest.fixture
def cluster():
    return Simulation("ci", "staging")


def after(cluster, seconds):
    return rfc3339(cluster.store.now + seconds)


def grants(cluster):
    return [seen for seen in made_by_tokenherd(cluster) if "Role" in seen.ref.kind]


def working(cluster):
    return set(filter(cluster.accepts, cluster.store.minted))


def state(cluster):
    return (
        cluster.sources["ManagedToken"]
        .summary(cluster.get("ManagedToken", "ci/app"), cluster.store.now)
        .state
    )


def test_at_the_end_tokens_die_and_grants_go_and_a_later_date_brings_them_back(cluster):
    token = cluster.ready("ci/app", expiresAt=after(cluster, 60), **GRANTS)
    cluster.wait(59)
    assert cluster.accepts(token) and len(grants(cluster)) == 5
    since = len(cluster.events)

    cluster.wait(1.1)
    assert not working(cluster) and not grants(cluster)
    assert cluster.condition("ci/app")["reason"] == "Expired" and state(cluster) == "Ended"
    assert cluster.story(since)[:2] == [("access.expired", "Expired"), ("token.revoked", "Expired")]
    assert {reason for _, reason in cluster.story(since)} == {"Expired"} and len(cluster.story(since)) == 7
    assert cluster.get("ServiceAccount", "ci/app") and cluster.token("ci/app-token") == token

    since = len(cluster.events)
    cluster.lose_nats()
    assert cluster.settle() == [] and cluster.story(since) == []

    again = cluster.ready("ci/app", expiresAt=after(cluster, HOUR))
    assert working(cluster) == {again} and len(grants(cluster)) == 5
    assert cluster.story()[-1] == ("token.issued", "Enabled")


@pytest.mark.parametrize("seed", range(25))
def test_there_is_a_token_until_the_end_and_none_outlives_it_beyond_ten_minutes(cluster, seed):
    pick = random.Random(seed)
    left = pick.choice([pick.randrange(5, 1300), pick.randrange(5 * HOUR)]) + 10
    end, cluster.skew = cluster.store.now + left, pick.choice([0, 90, -90])
    cluster.store.longest_lifetime = pick.choice([None, 1200])
    cluster.store.now += pick.random()
    token = {"lifetime": pick.choice(["10m", "1h", "24h"]), "renewBefore": pick.choice([None, "5m"])}
    cluster.ready("ci/app", expiresAt=rfc3339(end), token=token)

    while cluster.store.now < end - 7:
        assert cluster.accepts(cluster.token("ci/app-token")) and state(cluster) == "Ready"
        cluster.wait(min(pick.randrange(1, 900), end - 7 - cluster.store.now))
    cluster.wait(8)

    assert not working(cluster) and state(cluster) == "Ended"
    assert not any(
        what in ("token.expiring", "reconcile.failed", "token.invalidated") for what, _ in cluster.story()
    )
    issues = [step for step in cluster.steps if hasattr(step, "anchor")]
    for step, (*_, expires_at) in zip(issues, cluster.store.minted.values(), strict=True):
        assert expires_at <= max(end, step.now + 600.1) and step.now < end - 7


def test_an_earlier_end_replaces_and_revokes_the_tokens_that_would_outlive_it(cluster):
    cluster.ready("ci/app")
    cluster.patch("ManagedToken", "ci/app", {"annotations": {"tokenherd.io/rotate": "1"}})
    cluster.settle()
    assert len(working(cluster)) == 2

    last = cluster.ready("ci/app", expiresAt=after(cluster, HOUR))
    assert working(cluster) == {last} and "renewAt" not in cluster.status("ci/app")

    cluster.store.now += HOUR  # With tokenherd down.
    assert not working(cluster) and state(cluster) == "Pending"


def test_a_later_end_keeps_the_token_and_renews_it(cluster):
    token = cluster.ready("ci/app", expiresAt=after(cluster, HOUR))
    assert cluster.ready("ci/app", expiresAt="9999-12-31t23:59:59.123456789-23:59") == token

    cluster.wait(2 * HOUR)
    assert cluster.accepts(cluster.token("ci/app-token"))


def test_the_end_waits_for_no_limit_and_needs_no_journal(cluster):
    cluster.ready("ci/app", expiresAt=after(cluster, 60), **GRANTS)
    cluster.answers[LimitUsed] = lambda _: 5
    cluster.store.now += 60
    cluster.lose_nats()
    cluster.settle()

    assert not working(cluster) and not grants(cluster)


def test_one_that_has_ended_already_gets_no_token(cluster):
    assert cluster.ready("ci/app", expiresAt="1970-01-01T00:00:00Z", **GRANTS) is None
    assert not grants(cluster) and cluster.condition("ci/app")["reason"] == "Expired"


@pytest.mark.parametrize(
    ("before", "granted", "earliest", "latest"),
    [
        ("2h", None, 22 * HOUR, 22 * HOUR),
        ("23h59m59s", None, 10, 10),
        ("10m", HOUR, 3000, 3000),
        ("8h", HOUR, 2520, 2880),
    ],
)
def test_renew_before_sets_the_time_unless_the_granted_life_is_too_short(
    cluster, before, granted, earliest, latest
):
    cluster.store.longest_lifetime = granted
    first = cluster.ready("ci/app")
    assert cluster.ready("ci/app", token={"renewBefore": before}) == first

    cluster.wait(earliest - 1)
    assert cluster.token("ci/app-token") == first
    cluster.wait(latest - earliest + 2)
    assert len(cluster.store.minted) == 2


def test_over_the_event_limit_an_early_renewal_comes_at_the_usual_time(cluster):
    cluster.ready("ci/app", token={"lifetime": "10m", "renewBefore": "9m50s"})
    cluster.wait(10)
    assert cluster.story()[-2:] == [("secret.updated", "RenewedEarly"), ("token.issued", "RenewalDue")]
    first = cluster.token("ci/app-token")
    cluster.answers[LimitUsed] = lambda _: 1.5

    cluster.wait(419)
    assert cluster.token("ci/app-token") == first and cluster.condition("ci/app")["status"] == "True"
    cluster.wait(62)
    assert len(cluster.store.minted) == 3


def test_a_binding_that_a_finalizer_holds_loses_its_subjects_until_it_is_wanted_again(cluster):
    def subjects():
        return [
            len(seen.fields.get("subjects") or ()) for seen in grants(cluster) if "roleRef" in seen.fields
        ]

    cluster.ready("ci/app", expiresAt=after(cluster, 60), **GRANTS)
    cluster.store.finalized.update(seen.uid for seen in grants(cluster))

    cluster.wait(61)
    assert subjects() == [0, 0, 0] and cluster.settle() == []
    cluster.ready("ci/app", expiresAt=after(cluster, HOUR), **GRANTS)
    assert subjects() == [1, 1, 1]
