"""The checker passes tokenherd as it is, and fails it once a safeguard is taken out."""

import signal

import pytest

from tests.chaos.boundaries import kill_at
from tests.chaos.checker import check
from tests.chaos.gateway import Trap, is_write
from tests.chaos.stage import Stage
from tests.support.waiting import eventually


def kill_after_the_account_is_made(stage):
    assert kill_at(stage, "creation", 0, applied=True)


def pause_before_a_delivery(stage):
    """Until the other worker has given that token up."""
    ns, sleepers = stage.kube.namespace(), []
    stage.herd.ready(f"{ns}/app")
    stage.herd.settle()

    def pause(request):
        sleepers.extend(seat.service for seat in stage.reconcilers if seat.sent(request))
        sleepers[0].signal(signal.SIGSTOP)

    trap = stage.gateway.lay(Trap(lambda r: is_write(r) and r.path.endswith("/app-token"), on_sprung=pause))
    before = stage.kube.anchors(ns).keys()
    stage.herd.edit(f"{ns}/app", token={"lifetime": "1h"})
    eventually(trap.sprung.is_set, "the delivery")
    stage.herd.edit(f"{ns}/app", token={"lifetime": "24h"})
    eventually(lambda: stage.kube.anchors(ns).keys() == before, "the undelivered token's anchor to go")
    trap.released.set()
    eventually(trap.answered.is_set, "the late delivery")
    sleepers[0].signal(signal.SIGCONT)


def violations(kube, without, *faults):
    with Stage(kube, reconcilers=2, clustered=False, without=without) as stage:
        for fault in faults:
            fault(stage)
        return check(stage).violations


@pytest.mark.slow
def test_with_every_safeguard_it_finds_nothing(kube):
    assert violations(kube, "nothing", kill_after_the_account_is_made, pause_before_a_delivery) == []


@pytest.mark.slow
def test_without_recovery_it_finds_a_write_with_no_event(kube):
    (found,) = violations(kube, "recovery", kill_after_the_account_is_made)

    assert found.startswith("no event tells of serviceaccount.created")


@pytest.mark.slow
def test_without_a_precondition_it_finds_a_dead_token_delivered(kube):
    found = violations(kube, "precondition", pause_before_a_delivery)

    assert "was given a token that tokenherd had already killed" in found[0]
