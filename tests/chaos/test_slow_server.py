"""An API server that is slow must not be given the same reads by every reconciler."""

import pytest

from tests.chaos.gateway import is_write
from tests.chaos.stage import Stage

BINDINGS, SECONDS_A_READ = 64, 0.5  # Eight at a time, that is two leases.


@pytest.mark.slow
def test_a_reconcile_that_reads_for_longer_than_a_lease_is_left_to_its_worker(kube):
    with Stage(kube, reconcilers=3, clustered=False) as stage:
        ns, requests = kube.namespace(), []
        binding = {"clusterRole": "view", "namespaces": [kube.namespace() for _ in range(BINDINGS)]}
        stage.herd.ready(f"{ns}/app", bindings=[binding])
        stage.herd.settle()

        def delay_of(request):
            if "/rolebindings/" in request.path:
                requests.append("write" if is_write(request) else "read")
            return SECONDS_A_READ if "/rolebindings/" in request.path and not is_write(request) else 0

        stage.gateway.delay_of = delay_of
        stage.herd.edit(f"{ns}/app", serviceAccount={"name": "other"})
        stage.herd.wait_for(f"{ns}/app", "Delivered")

        assert requests.index("write") == BINDINGS
