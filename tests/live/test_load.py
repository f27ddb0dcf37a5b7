"""What work costs, and how it gives way."""

import pytest
from aiohttp import web

from tests.support import upstream
from tests.support.faults import tripwire
from tests.support.herd import Herd
from tests.support.waiting import eventually

RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


def through(herd, wire):
    herd.start("watcher")
    return herd.start("reconciler", KUBECONFIG=herd.kubeconfig("reconciler", wire.url, wire.ca_pem))


def test_an_owners_own_writes_cost_no_second_reconcile(own_herd, ns):
    own_herd.start("watcher")
    owners = [f"{ns}/app-{number}" for number in range(12)]
    for owner in owners:
        own_herd.declare(owner, rules=RULES)
    eventually(lambda: own_herd.bus.stream("TOKENHERD_WORK").state.messages == len(owners), "the requests")
    # So that it sees no reconcile half done. A request for such a state is not skipped.
    own_herd.stop("watcher")
    reconciler = own_herd.start("reconciler")
    for owner in owners:
        own_herd.token(owner)

    own_herd.start("watcher")

    assert own_herd.passes() == len(owners) == reconciler.metric("tokenherd_requests_skipped_total")


def test_a_repair_reads_only_the_owner_before_it_makes_the_account_again(own_herd, kube, ns):
    own_herd.start()
    first, mark = own_herd.ready(f"{ns}/app"), own_herd.mark()

    kube.delete("ServiceAccount", f"{ns}/app")

    own_herd.token(f"{ns}/app", other_than=first)
    asked = [request for request in own_herd.requests(mark)[0] if ns in request["requestURI"]]
    assert [(request["verb"], request["objectRef"]["resource"]) for request in asked[:2]] == [
        ("get", "managedtokens"),
        ("create", "serviceaccounts"),
    ]


def test_a_change_among_its_own_writes_still_wakes_it(own_herd, kube, ns):
    with tripwire(kube.sandbox) as wire:
        through(own_herd, wire)
        wire.arm(lambda request: request.path.endswith("/status"), applied=True)
        own_herd.declare(f"{ns}/app", rules=RULES)
        wire.wait()
        role = f"{ns}/tokenherd:{ns}:app"
        version = kube.patch("Role", role, {"rules": [RULES[0] | {"verbs": ["*"]}]})["metadata"][
            "resourceVersion"
        ]
        subject = f"tokenherd.changes.object.local.role.{ns}.*"
        eventually(
            lambda: (
                (own_herd.bus.last("TOKENHERD_CHANGES", subject) or {}).get("snapshot", {}).get("version")
                == version
            ),
            "the watcher to see it",
        )

        wire.release()

        eventually(lambda: kube.get("Role", role)["rules"] == RULES, "the repair")


@pytest.mark.slow
def test_a_crash_just_after_an_add_ons_status_loses_no_event(kube, ns):
    kube.install_crd(upstream.addon_crd("v1beta1"))
    with Herd(kube, TOKENHERD_SOURCES="addon", TOKENHERD_CLAIM="2s") as herd, tripwire(kube.sandbox) as wire:
        reconciler = through(herd, wire)
        upstream.make_addon(kube, f"{ns}/app")
        old = herd.told(ns, "serviceaccount.created")["object"]["uid"]
        herd.settle()
        wire.arm(lambda request: request.path.endswith("/status"), applied=True)
        kube.delete("ServiceAccount", f"{ns}/app-agent")
        wire.wait()
        reconciler.kill()
        named = kube.uid("ServiceAccount", f"{ns}/app-agent")
        kube.delete("ServiceAccount", f"{ns}/app-agent")

        herd.start("reconciler")

        assert herd.told(ns, "serviceaccount.replaced")["previousUID"] == old
        herd.settle()
        dead = {e["data"]["object"]["uid"] for e in herd.audit(ns) if e["what"] == "token.invalidated"}
        assert dead == {old, named}
    kube.remove_crd(upstream.ADDONS)


@pytest.mark.slow
def test_it_takes_on_less_while_the_api_server_answers_429(own_herd, kube, ns):
    crowd = [f"{ns}/app-{number}" for number in range(40)]
    with tripwire(kube.sandbox) as wire:
        reconciler = through(own_herd, wire)
        wire.answer_writes = lambda: web.Response(status=429, headers={"Retry-After": "1"})
        own_herd.declare(f"{ns}/first")
        eventually(lambda: reconciler.metric("tokenherd_pace") < 0.1, "it to slow down")

        for owner in crowd:
            own_herd.declare(owner)

        eventually(lambda: own_herd.bus.stream("TOKENHERD_WORK").state.messages > len(crowd), "the wakes")
        assert reconciler.metric("tokenherd_messages_in_hand") < len(crowd) * 3 / 4
        wire.answer_writes = None
        for owner in crowd:
            own_herd.token(owner)
