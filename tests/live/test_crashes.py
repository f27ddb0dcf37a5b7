"""A worker that is killed, paused or left without an answer in the middle of a plan."""

import signal
from collections import Counter

import pytest

from tests.support.faults import refusing, tripwire
from tests.support.herd import Herd
from tests.support.kube import MANAGED, claims, condition, name_of
from tests.support.waiting import eventually

RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
CREATION = ["serviceaccount.created", "role.created", "rolebinding.created", "secret.created", "token.issued"]
REMOVAL = ["token.revoked", "secret.deleted", "rolebinding.deleted", "role.deleted", "serviceaccount.deleted"]
WRITES = ["account", "role", "binding", "anchor", "mint", "label", "secret", "status"]


@pytest.fixture(scope="module")
def wire(sandbox):
    with tripwire(sandbox) as running:
        yield running


@pytest.fixture(scope="module")
def herd(kube, wire):
    with Herd(kube, TOKENHERD_CLAIM="2s") as running:
        running.start("watcher")
        start_reconciler(running, wire)
        yield running


def start_reconciler(herd, wire):
    return herd.start("reconciler", KUBECONFIG=herd.kubeconfig("reconciler", wire.url, wire.ca_pem))


def nth_write(ns, number):
    seen = []

    def choose(request):
        if f"/{ns}/" in request.path:
            seen.append(request)
        return len(seen) == number + 1

    return choose


def crash(herd, wire):
    wire.wait()
    (victim,) = herd.running("reconciler")
    victim.kill()
    start_reconciler(herd, wire)


def told_once_each(herd, ns):
    """A repeat is allowed, under the same id."""
    herd.settle()
    return list({event["id"]: event for event in herd.audit(ns)}.values())


def assert_only_the_delivered_token_is_left(herd, kube, ns):
    token = herd.token(f"{ns}/app")
    herd.settle()
    assert kube.accepts(token)
    anchors = [item for item in kube.managed(ns) if "anchor" in item["metadata"]["name"]]
    assert [item["metadata"]["labels"].get("tokenherd.io/token-id") for item in anchors] == [
        claims(token)["jti"]
    ]
    return token


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.slow
def test_killed_just_after_any_write_of_a_creation(herd, wire, kube, ns, write):
    wire.arm(nth_write(ns, WRITES.index(write)), applied=True)
    herd.declare(f"{ns}/app", rules=RULES)

    crash(herd, wire)

    token = assert_only_the_delivered_token_is_left(herd, kube, ns)
    events = eventually(lambda: len(told := told_once_each(herd, ns)) >= len(CREATION) and told, "the events")
    assert [event["what"] for event in events] == CREATION
    assert all(event["data"].get("confirmed", True) and event["data"]["object"]["uid"] for event in events)
    assert events[-1]["data"]["tokenID"] == claims(token)["jti"]


def test_killed_just_before_a_write_it_tells_no_lie(herd, wire, kube, ns):
    wire.arm(nth_write(ns, WRITES.index("role")), applied=False)
    herd.declare(f"{ns}/app", rules=RULES)
    wire.wait()
    herd.edit(f"{ns}/app", rules=None)

    crash(herd, wire)

    herd.token(f"{ns}/app")
    assert [event["what"] for event in told_once_each(herd, ns)] == [
        "serviceaccount.created",
        "secret.created",
        "token.issued",
    ]


@pytest.mark.parametrize("write", REMOVAL)
@pytest.mark.slow
def test_killed_just_after_a_deletion_it_says_that_it_cannot_be_sure(herd, wire, kube, ns, write):
    herd.ready(f"{ns}/app", rules=RULES)
    herd.settle()
    wire.arm(nth_write(ns, REMOVAL.index(write)), applied=True)
    kube.delete("ManagedToken", f"{ns}/app")

    crash(herd, wire)

    herd.told(ns, "serviceaccount.deleted")
    events = told_once_each(herd, ns)[len(CREATION) :]
    assert [event["what"] for event in events] == REMOVAL
    assert events[REMOVAL.index(write)]["data"]["confirmed"] is False
    assert not kube.managed(ns)


@pytest.mark.slow
def test_killed_in_the_middle_of_healing_each_fact_is_still_told(herd, wire, kube, ns):
    first = herd.ready(f"{ns}/app")
    before = len(told_once_each(herd, ns))
    wire.arm(lambda request: request.path.endswith("/app-token"), applied=True)
    kube.delete("ServiceAccount", f"{ns}/app")

    crash(herd, wire)

    second = herd.token(f"{ns}/app", other_than=first)
    assert_only_the_delivered_token_is_left(herd, kube, ns)
    events = told_once_each(herd, ns)[before:]
    assert Counter(event["what"] for event in events) == Counter(
        [
            "serviceaccount.created",
            "serviceaccount.replaced",
            "token.invalidated",
            "secret.updated",
            "token.issued",
        ]
    )
    assert events[-1]["data"]["tokenID"] == claims(second)["jti"]
    assert len({event["traceparent"].split("-")[1] for event in events}) == 1


@pytest.mark.parametrize("write", ["role", "anchor", "secret"])
def test_a_write_whose_answer_is_lost_is_told_and_not_made_twice(herd, wire, kube, ns, write):
    wire.arm(nth_write(ns, WRITES.index(write)), applied=True, then="500")

    herd.declare(f"{ns}/app", rules=RULES)

    assert_only_the_delivered_token_is_left(herd, kube, ns)
    told = [event["what"] for event in told_once_each(herd, ns)]
    assert [what for what in told if not what.startswith("reconcile.")] == CREATION


def test_a_deletion_whose_connection_is_cut_is_told_as_unconfirmed(herd, wire, kube, ns):
    herd.ready(f"{ns}/app", rules=RULES)
    wire.arm(lambda request: f"/{ns}/roles/" in request.path, applied=True, then="cut")

    kube.delete("ManagedToken", f"{ns}/app")

    assert herd.told(ns, "role.deleted")["confirmed"] is False
    herd.told(ns, "serviceaccount.deleted")


def test_a_paused_worker_cannot_deliver_a_token_that_was_given_up(herd, wire, kube, ns):
    first = herd.ready(f"{ns}/app")
    herd.settle()
    (sleeper,) = herd.running("reconciler")
    wire.arm(lambda request: request.path.endswith("/app-token"), applied=False)
    herd.edit(f"{ns}/app", token={"lifetime": "1h"})
    wire.wait()
    sleeper.signal(signal.SIGSTOP)
    assert len(kube.anchors(ns)) == 2
    herd.edit(f"{ns}/app", token={"lifetime": "24h"})

    deputy = start_reconciler(herd, wire)
    herd.told(ns, "secret.updated", reason="DeliveryAbandoned")
    eventually(lambda: len(kube.anchors(ns)) == 1, "the undelivered token's anchor to go")
    mark = herd.requests()[1]
    wire.release()
    sleeper.signal(signal.SIGCONT)

    def late_write():
        return [request for request in herd.requests(mark)[0] if "/app-token?" in request["requestURI"]]

    assert eventually(late_write, "the paused write")[0]["responseStatus"]["code"] == 409
    assert assert_only_the_delivered_token_is_left(herd, kube, ns) == first
    deputy.stop()


@pytest.mark.parametrize("kind", ["ServiceAccount", "RoleBinding"])
def test_a_paused_worker_cannot_delete_what_is_wanted_again(herd, wire, kube, ns, kind):
    herd.ready(f"{ns}/app", rules=RULES)
    herd.settle()
    (before,) = kube.list(kind, ns, MANAGED)
    (sleeper,) = herd.running("reconciler")
    wire.arm(lambda request: f"/{ns}/{kind.lower()}s/" in request.path, applied=False)
    kube.delete("ManagedToken", f"{ns}/app")
    wire.wait()
    sleeper.signal(signal.SIGSTOP)
    herd.declare(f"{ns}/app", rules=RULES)

    deputy = start_reconciler(herd, wire)
    token = herd.token(f"{ns}/app")
    mark = herd.requests()[1]
    wire.release()
    eventually(lambda: any(r["verb"] == "delete" for r in herd.requests(mark)[0]), "the paused deletion")
    sleeper.signal(signal.SIGCONT)
    deputy.stop()

    assert kube.uid(kind, name_of(before)) == before["metadata"]["uid"]
    assert herd.told(ns, f"{kind.lower()}.updated", reason="DeletionAbandoned")
    assert kube.accepts(token)


def test_a_write_that_lands_long_after_its_failure_is_still_told(herd, wire, kube, ns):
    herd.ready(f"{ns}/app")
    herd.settle()
    wire.arm(lambda request: request.path.endswith("/roles"), applied=False, then="500")
    with refusing(kube, ns, "roles"):
        herd.edit(f"{ns}/app", rules=RULES)
        herd.wait_for(f"{ns}/app", "Forbidden")
        (reconciler,) = herd.running("reconciler")
        herd.settle()
        reconciler.signal(signal.SIGSTOP)

    assert wire.land_late().status == 201
    reconciler.signal(signal.SIGCONT)

    assert herd.told(ns, "role.created")["object"]["uid"] == kube.list("Role", ns)[0]["metadata"]["uid"]


def test_a_write_that_lands_just_before_the_next_one_to_that_object_is_still_told(herd, wire, kube, ns):
    herd.ready(f"{ns}/app", rules=RULES)
    herd.settle()
    wire.arm(lambda request: f"/{ns}/roles/" in request.path, applied=False, then="500")
    with refusing(kube, ns, "roles"):
        herd.edit(f"{ns}/app", rules=[RULES[0] | {"verbs": ["list"]}])
        herd.wait_for(f"{ns}/app", "Forbidden")
        wire.arm(
            lambda request: f"/{ns}/roles/" in request.path and request.method == "DELETE", applied=False
        )
        herd.edit(f"{ns}/app", rules=[])
        wire.wait()

    assert wire.land_late().status == 200
    wire.release()

    herd.told(ns, "role.deleted")
    assert herd.told(ns, "role.updated")["rules"][0]["verbs"] == ["list"]


def test_an_owner_whose_write_hangs_holds_up_no_other(herd, wire, kube, ns):
    wire.arm(lambda request: request.path.endswith("/roles"), applied=False)
    herd.declare(f"{ns}/stuck", rules=RULES)
    wire.wait()
    for edit in range(40):
        kube.patch("ManagedToken", f"{ns}/stuck", {"metadata": {"labels": {"edit": str(edit)}}})

    assert kube.accepts(herd.ready(f"{ns}/other"))

    assert not condition(kube.get("ManagedToken", f"{ns}/stuck")), "its write had not even timed out"
    wire.release()
    herd.token(f"{ns}/stuck")


@pytest.mark.parametrize("write", ["app-token", "user"])
def test_a_crash_before_or_after_a_restart_rolls_the_workload_once(herd, wire, kube, ns, write):
    pod = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "c"}]}}
    kube.create("DaemonSet", f"{ns}/user", spec={"selector": {"matchLabels": {"a": "b"}}, "template": pod})
    first = herd.ready(f"{ns}/app", restart=[{"kind": "DaemonSet", "name": "user"}])
    wire.arm(lambda request: request.path.endswith(f"/{write}"), applied=True)
    kube.delete("ServiceAccount", f"{ns}/app")

    crash(herd, wire)

    herd.token(f"{ns}/app", other_than=first)
    assert [event["what"] for event in told_once_each(herd, ns)].count("workload.restarted") == 1
    assert kube.get("DaemonSet", f"{ns}/user")["metadata"]["generation"] == 2
