"""An OTLP endpoint on loopback that throws its traces away, and can die."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.proxies import LOOPBACK
from tokenherd.sandbox import ReservedPort


class _Sink(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(OSError):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.end_headers()

    def log_message(self, *_):
        pass


class Collector:
    def __enter__(self):
        self._port = ReservedPort()
        self.url = f"http://{LOOPBACK}:{self._port.number}"
        self.start()
        return self

    def __exit__(self, *_):
        with self._port:
            self.kill()

    def start(self):
        self._server = ThreadingHTTPServer((LOOPBACK, self._port.number), _Sink)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def kill(self):
        self._server.shutdown()
        self._server.server_close()
