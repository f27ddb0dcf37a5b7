import pytest

from tests.chaos.stage import control_plane
from tests.support.herd import install
from tests.support.kube import Kube


@pytest.fixture(scope="module")
def kube(tools):
    with control_plane(tools) as sandbox:
        install(client := Kube(sandbox))
        yield client
