"""A host's clock is set, by NTP or by hand. Tokens go by the API server's clock, and so are left alone."""

import pytest

from tests.chaos.gateway import Trap, is_write
from tests.chaos.stage import Stage
from tests.support.waiting import eventually

PAST_ITS_EXPIRY = 48 * 3600


@pytest.mark.slow
@pytest.mark.parametrize("when", ["at rest", "in a reconcile"])
def test_a_step_of_the_reconcilers_clock_replaces_no_token(kube, when):
    with Stage(kube, reconcilers=1, clustered=False) as stage:
        ns, (seat,) = kube.namespace(), stage.reconcilers
        stage.herd.ready(f"{ns}/app")
        stage.herd.settle()
        token, anchors = kube.secret(f"{ns}/app-token")["token"], kube.anchors(ns).keys()

        if when == "at rest":
            seat.set_clock(PAST_ITS_EXPIRY)
            stage.herd.wake("ManagedToken", f"{ns}/app")
        trap = stage.gateway.lay(Trap(lambda request: is_write(request) and "/roles" in request.path))
        stage.herd.edit(f"{ns}/app", rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["watch"]}])
        eventually(trap.sprung.is_set, "the write of the Role")
        seat.set_clock(PAST_ITS_EXPIRY)
        trap.released.set()
        stage.herd.settle()

        assert (kube.secret(f"{ns}/app-token")["token"], kube.anchors(ns).keys()) == (token, anchors)
        assert [role["rules"][0]["verbs"] for role in kube.list("Role", ns)] == [["watch"]]
        assert [each["what"] for each in stage.events()].count("token.expiring") == 0
