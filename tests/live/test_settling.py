"""`herd.settle()`, on which the other tests rest, waits for what the cache cannot show."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.chaos.gateway import gateway_to
from tests.support.herd import Herd
from tests.support.upstream import ROLE_ANNOTATION

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gateway(sandbox):
    with gateway_to(sandbox) as running:
        yield running


@pytest.fixture(scope="module")
def herd(kube, gateway):
    with Herd(kube, TOKENHERD_SOURCES="kubesphere") as running:
        running.start("watcher", KUBECONFIG=running.kubeconfig("watcher", gateway.url, gateway.ca_pem))
        running.start("reconciler")
        yield running


def test_a_role_that_is_made_before_the_watcher_knows_who_needs_it_is_bound(herd, kube, ns):
    for number in range(10):
        herd.settle()
        kube.create("ServiceAccount", f"{ns}/app-{number}", {"annotations": {ROLE_ANNOTATION: f"r{number}"}})
        while not herd.audit(f"{ns}/app-{number}"):  # With no pause: the journal is read a moment later.
            pass

        kube.create("Role", f"{ns}/r{number}")

        herd.settle()
        assert len(kube.list("RoleBinding", ns)) == number + 1


def test_it_waits_for_a_late_watch_of_other_peoples_roles(herd, gateway, kube, ns):
    kube.create("ServiceAccount", f"{ns}/app", {"annotations": {ROLE_ANNOTATION: "a"}})
    herd.settle()

    for change, bindings in ((kube.create, 1), (kube.delete, 0)):
        with ThreadPoolExecutor() as threads:
            gateway.is_stale = True
            change("Role", f"{ns}/a")
            settled = threads.submit(herd.settle)
            too_early, _ = wait([settled], timeout=1)
            gateway.is_stale = False
            settled.result()
        assert not too_early and len(kube.list("RoleBinding", ns)) == bindings
