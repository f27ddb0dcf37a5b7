"""When a token is replaced or ends, and what is said of one that is not as it should be."""

import base64
import copy
import json
from datetime import datetime

import pytest

from tests.support.planner import Simulation, ref_of
from tokenherd.kube.errors import ApiError
from tokenherd.model.objects import Endpoint
from tokenherd.model.tokens import DELIVERY, LEGACY_INVALID, LEGACY_TYPE, TOKEN
from tokenherd.planning.lookups import AddressRefusesTokens
from tokenherd.planning.planner import plan
from tokenherd.sources.managedtoken.status import summary_of

APP, SECRET = "ci/app", "ci/app-token"


@pytest.fixture
def cluster():
    return Simulation("ci")


def request(cluster, name, value):
    cluster.patch("ManagedToken", APP, {"annotations": {f"tokenherd.io/{name}": value}})
    cluster.settle()


def anchor_of(cluster, token):
    return cluster.store.minted[token][2]


def time_in_status(cluster, field):
    return datetime.fromisoformat(cluster.status(APP)[field]).timestamp()


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize("at_issue", [0, 7200, -7200])
@pytest.mark.parametrize("later", [0, 7200, -7200])
def test_renewals_follow_the_servers_clock_whatever_the_workers_say(cluster, at_issue, later):
    cluster.skew = at_issue
    first = cluster.ready(APP, token={"lifetime": "10m"})
    renew_at = time_in_status(cluster, "renewAt")
    assert 120 <= time_in_status(cluster, "expiresAt") - renew_at <= 181

    cluster.skew = later
    assert cluster.settle() == []
    cluster.wait(renew_at - cluster.store.now - 1)
    assert cluster.token(SECRET) == first
    cluster.wait(2)

    assert cluster.token(SECRET) != first and cluster.accepts(first)
    assert cluster.story(3) == [("secret.updated", "RenewalDue"), ("token.issued", "RenewalDue")]


def test_a_token_from_before_an_upgrade_with_a_fast_clock_is_renewed_in_time(cluster):
    first = cluster.ready(APP, token={"lifetime": "10m"})
    delivery = json.loads(cluster.get("Secret", SECRET).annotations[DELIVERY])
    record = delivery["token"]
    record["issuedAt"] += 1800
    del record["byServer"]
    for where, key, value in (
        (SECRET, DELIVERY, delivery),
        (anchor_of(cluster, first).ref.short, TOKEN, record),
    ):
        text = json.dumps(value, separators=(",", ":"))
        cluster.patch("Secret", where, {"annotations": {key: text}})
    cluster.skew = 1800

    assert cluster.settle() == []
    cluster.wait(481)

    assert cluster.token(SECRET) != first


def test_renewal_goes_by_the_life_that_was_granted(cluster):
    cluster.store.longest_lifetime = 3600
    cluster.ready(APP, token={"lifetime": "8760h"})

    cluster.wait(10 * 3600)

    assert 13 <= len(cluster.store.minted) <= 15 and cluster.accepts(cluster.token(SECRET))


def test_a_spent_anchor_is_removed_without_an_alarm(cluster):
    first = cluster.ready(APP)
    cluster.store.now += 24 * 3600

    cluster.settle()

    assert not cluster.get("Secret", anchor_of(cluster, first).ref.short)
    assert cluster.story(3) == [("secret.updated", "RenewalDue"), ("token.issued", "RenewalDue")]


def test_an_overdue_token_is_reported_once_then_expires_then_recovers(cluster):
    first = cluster.ready(APP, token={"lifetime": "10m"})
    cluster.refused[ref_of("Secret", SECRET)] = ApiError(403, "Forbidden", "not today")

    cluster.wait(500)
    assert (cluster.condition(APP)["status"], cluster.condition(APP, "RenewalOverdue")["reason"]) == (
        "True",
        "Expiring",
    )
    assert "Renewal is overdue" in cluster.condition(APP)["message"]
    cluster.wait(101)
    assert (cluster.condition(APP)["reason"], cluster.condition(APP, "RenewalOverdue")["reason"]) == (
        "Forbidden",
        "Expired",
    )
    cluster.refused.clear()
    cluster.wait(61)

    assert cluster.token(SECRET) != first and not cluster.condition(APP, "RenewalOverdue")
    told = [what for what, _ in cluster.story()]
    assert [told.count(what) for what in ("token.expiring", "reconcile.failed", "reconcile.recovered")] == [
        1,
        1,
        1,
    ]


def test_a_request_is_acted_on_once_whatever_is_lost(cluster):
    cluster.create("ManagedToken", APP, {"annotations": {"tokenherd.io/rotate": "0"}})
    cluster.settle()
    asked = {"annotations": {"tokenherd.io/rotate": "1", "tokenherd.io/revoke": "x" * 1000}}
    cluster.patch("ManagedToken", APP, asked)
    cluster.settle()
    kept = cluster.token(SECRET)
    assert len(cluster.store.minted) == 2

    cluster.patch(
        "ManagedToken", APP, {"annotations": {"tokenherd.io/rotate": "", "tokenherd.io/revoke": None}}
    )
    cluster.delete("Secret", SECRET)
    cluster.settle()
    cluster.lose_nats()
    cluster.patch("ManagedToken", APP, asked)

    cluster.settle()
    assert len(cluster.store.minted) == 3 and cluster.accepts(kept)


@pytest.mark.parametrize("how", ["revoke", "revoke-token", "disable"])
def test_a_revocation_is_not_done_while_a_finalizer_keeps_the_token_alive(cluster, how):
    token = cluster.ready(APP)
    cluster.store.finalized.add(anchor_of(cluster, token).uid)

    cluster.ready(APP, disabled=True) if how == "disable" else request(cluster, how, token)

    def is_listed():
        return token in [each["id"] for each in cluster.status(APP).get("liveTokens", ())]

    cluster.wait(59)
    assert cluster.accepts(token) and is_listed() and "handled" not in cluster.status(APP)
    assert "a finalizer holds its anchor" in cluster.condition(APP)["message"]
    assert "finalizer" in summary_of(cluster.get("ManagedToken", APP), cluster.store.now).message
    cluster.wait(3)
    assert not cluster.accepts(token) and not is_listed()
    assert list(cluster.status(APP).get("handled", {}).values()) == ([] if how == "disable" else [token])
    assert [what for what, _ in cluster.story()].count("token.revoked") == 1


@pytest.mark.parametrize("death", ["revoked", "anchor deleted", "ServiceAccount deleted"])
def test_a_token_that_a_restore_revives_is_reported_until_it_is_revoked_again(cluster, death):
    token = cluster.ready(APP)
    backup = copy.deepcopy((cluster.store.objects, cluster.store.data))
    if death == "revoked":
        request(cluster, "revoke", "1")
    else:
        cluster.delete(
            *(
                ("Secret", anchor_of(cluster, token).ref.short)
                if "anchor" in death
                else ("ServiceAccount", APP)
            )
        )
        cluster.settle()
    cluster.wait(3600)
    since = len(cluster.events)

    cluster.store.objects, cluster.store.data = backup
    cluster.settle()

    condition = cluster.condition(APP)
    assert cluster.accepts(token), "the journal alone must kill nothing"
    assert (condition["status"], condition["reason"]) == ("False", "TokenRevived")
    assert f"tokenherd revoke app -n ci --token-id {token}" in condition["message"]
    assert cluster.story(since).count(("reconcile.failed", "TokenRevived")) == 1
    request(cluster, "revoke-token", token)
    assert not cluster.accepts(token) and cluster.condition(APP)["status"] == "True"
    assert ("token.revoked", "RevocationRequested") in cluster.story(since)


def legacy_secret(cluster, listed):
    account = cluster.create("ServiceAccount", APP, secrets=[{"name": "old"}] if listed else [])
    annotations = {"kubernetes.io/service-account.uid": account.uid}
    cluster.create(
        "Secret", "ci/old", {"annotations": annotations}, type=LEGACY_TYPE, data={"token": encoded("old")}
    )


def test_a_legacy_token_that_is_marked_invalid_gives_way_to_a_minted_one(cluster):
    legacy_secret(cluster, listed=True)
    assert cluster.ready(APP, token={"legacy": True}) == "old"
    since = len(cluster.events)

    cluster.patch("Secret", "ci/old", {"labels": {LEGACY_INVALID: "2026-01-01"}})
    cluster.wait(61)

    minted = cluster.token(SECRET)
    assert cluster.accepts(minted) and [each["id"] for each in cluster.status(APP)["liveTokens"]] == [minted]
    assert cluster.story(since)[0] == ("token.invalidated", "LegacyTokenInvalidated")
    assert f"Secret ci/old, which has the label {LEGACY_INVALID}" in cluster.condition(APP)["message"]


def test_a_hand_made_token_secret_is_used_once_it_is_listed_as_the_status_advises(cluster):
    legacy_secret(cluster, listed=False)
    assert cluster.accepts(cluster.ready(APP, token={"legacy": True}))
    assert "made by hand" in cluster.condition(APP)["message"]

    cluster.patch("ServiceAccount", APP, secrets=[{"name": "old"}])
    cluster.settle()

    assert cluster.token(SECRET) == "old" and "made by hand" not in cluster.condition(APP)["message"]


@pytest.mark.parametrize(
    ("secret", "name", "warned"),
    [
        ({}, "in-cluster", True),
        ({"data": {"name": "home"}}, "home", True),
        ({"server": "https://k8s.example"}, "local", False),
    ],
)
def test_argocds_own_destination_keeps_its_name_and_gets_a_warning(cluster, secret, name, warned):
    cluster.endpoints["local"] = Endpoint("https://kubernetes.default.svc")

    cluster.ready(APP, secret={"format": "argocd", **secret})

    assert cluster.secret(SECRET)["name"] == name
    assert ("the destination in-cluster" in cluster.condition(APP)["message"]) == warned


@pytest.mark.parametrize("config", [None, '{"bearerToken": "another"}', '{"bearerToken": 5}', "[", ""])
def test_argocd_rewriting_the_data_costs_a_token_only_if_it_changes_that(cluster, config):
    token = cluster.ready(APP, secret={"format": "argocd"})
    before = cluster.secret(SECRET)
    same = json.dumps(json.loads(before["config"]), indent=1)

    for shard in "12":
        theirs = {
            "name": "x",
            "server": before["server"],
            "config": same if config is None else config,
            "shard": shard,
        }
        data = dict.fromkeys(before) | {key: encoded(value) for key, value in theirs.items()}
        cluster.patch("Secret", SECRET, data=data)
        cluster.settle()

    if config is None:
        assert cluster.secret(SECRET) == before | {"shard": "2"}
        assert cluster.story(3) == [("secret.updated", "Drifted")] * 2
    else:
        assert cluster.token(SECRET) != token and cluster.accepts(cluster.token(SECRET))


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({}, "ServerRefusesToken"),
        ({"secret": {"server": "https://direct.example"}}, "Delivered"),
        ({"token": {"audiences": ["vault"]}}, "Delivered"),
        ({"token": {"legacy": True}}, "Delivered"),
    ],
)
def test_only_a_token_for_our_own_address_is_tried_there(cluster, spec, reason):
    legacy_secret(cluster, listed=True)
    cluster.answers[AddressRefusesTokens] = lambda _: True

    cluster.ready(APP, **spec)

    assert cluster.condition(APP)["reason"] == reason


def test_a_new_token_takes_few_plans(cluster, monkeypatch):
    runs = []
    monkeypatch.setattr("tests.support.planner.plan", lambda *given: runs.append(given) or plan(*given))
    cluster.answers[AddressRefusesTokens] = lambda _: False
    cluster.reconcile(cluster.create("ManagedToken", APP, spec={}).ref)
    assert cluster.accepts(cluster.token(SECRET))
    assert len(runs) <= 9
