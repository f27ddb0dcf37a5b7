import pytest

from tests.support.herd import Herd, install
from tests.support.kube import Kube


@pytest.fixture(scope="session")
def kube(sandbox):
    client = Kube(sandbox)
    install(client)
    return client


@pytest.fixture
def ns(kube):
    return kube.namespace()


@pytest.fixture(scope="module")
def herd(kube):
    """A watcher and two reconcilers that a module's tests share. A module uses this or `own_herd`."""
    with Herd(kube) as running:
        running.start("watcher", "reconciler", "reconciler")
        yield running


@pytest.fixture
def own_herd(kube):
    """NATS alone, for a test that starts and stops the services itself."""
    with Herd(kube, TOKENHERD_CLAIM="2s") as stopped:
        yield stopped
