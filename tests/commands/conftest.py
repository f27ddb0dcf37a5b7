import pytest

from tests.consumers.conftest import environment, tokenherd  # noqa: F401
from tests.support.herd import Herd

HUB = {"TOKENHERD_NAME": "hub", "TOKENHERD_NAMESPACE": "tokenherd"}


@pytest.fixture(scope="module")
def herd(kube):
    with Herd(kube, **HUB) as running:
        running.start("watcher", "reconciler")
        yield running
