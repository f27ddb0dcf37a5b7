import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.herd import Herd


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


@pytest.fixture(scope="module")
def collector():
    """Takes traces, as OTLP over HTTP."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
