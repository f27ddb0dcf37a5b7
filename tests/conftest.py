import pytest

from tests.support.herd import install
from tests.support.kube import Kube
from tokenherd.sandbox import NatsServer, Sandbox, ensure_tools


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def tools():
    return ensure_tools()


@pytest.fixture(scope="session")
def sandbox(tools):
    """One control plane for all of a worker's tests. A test that stops or reconfigures one makes its own."""
    with Sandbox(tools, nats=False, audit_log=True) as running:
        yield running


@pytest.fixture(scope="session")
def kube(sandbox):
    client = Kube(sandbox)
    install(client)
    return client


@pytest.fixture
def ns(kube):
    return kube.namespace()


@pytest.fixture
def nats_server(tools):
    with NatsServer(tools.nats_server) as running:
        yield running
