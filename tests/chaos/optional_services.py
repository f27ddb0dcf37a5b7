"""The webhook, the collector and the scanner in a wide run, and whether they still do their jobs after it."""

import json
import secrets
import threading
import time
from contextlib import ExitStack, suppress

import requests

from tests.support import audit_logs
from tests.support.herd import tokenherd
from tests.support.kube import claims
from tests.support.webhook import Webhook

BATCH = 10


class OptionalServices(ExitStack):
    def __init__(self, stage):
        super().__init__()
        self._stage, self._calm = stage, threading.Event()
        self._webhook_is_busy, self._collector_is_busy = threading.Lock(), threading.Lock()
        self._accepted = []  # When each batch was first posted.

    def __enter__(self):
        super().__enter__()
        self._scanner = self._stage.add_seat("scanner")
        self._start_collector()
        self.callback(lambda: self._collector.__exit__())
        with self._stage.api_is_up:
            self._webhook = self.enter_context(Webhook(self._stage.herd))
        self._poster = threading.Thread(target=self._post_audit_events, daemon=True)
        self._poster.start()
        self.callback(self._calm.set)
        return self

    def restart_one(self, random):
        lock, restart = random.choice(
            [
                (self._scanner.busy, self._scanner.restart),
                (self._webhook_is_busy, self._restart_webhook),
                (self._collector_is_busy, self._restart_collector),
            ]
        )
        with lock:
            restart()

    def _restart_webhook(self):
        self._webhook.process.kill()
        self._webhook.start(wait=False)

    def _restart_collector(self):
        self._collector.__exit__()
        self._start_collector()

    def _start_collector(self):
        herd = self._stage.herd
        folder, settings = herd.folder / f"collector-{secrets.token_hex(4)}", herd.environment
        settings = {name: str(value) for name, value in settings.items()}
        self._collector = audit_logs.Collector(folder, herd.nats.url, **settings).__enter__()

    def _post_audit_events(self):
        """As an API server does: each batch until it is accepted."""
        while not self._calm.wait(1):
            batch, began = [audit_logs.event(account="chaos:app") for _ in range(BATCH)], time.time()
            while not self._is_accepted(batch):
                time.sleep(0.5)
            self._accepted.append(began)

    def _is_accepted(self, batch):
        with suppress(requests.RequestException):
            return self._collector.post(batch) == 200

    def check(self):
        """Raises AssertionError."""
        self._calm.set()
        self._poster.join(120)
        assert not self._poster.is_alive(), "the collector accepts no batch"
        self._check_usage()
        self._check_scanner()

    def _check_usage(self):
        herd, lost_until = self._stage.herd, max((wipe.ended for wipe in self._stage.wipes), default=0)
        done = tokenherd("usage", "-ojson", **herd.environment, NATS_URL=herd.nats.url)
        assert done.returncode == 0, done.stderr
        counted = sum(token["requests"] for token in json.loads(done.stdout)["tokens"])
        least, most = BATCH * sum(began > lost_until for began in self._accepted), BATCH * len(self._accepted)
        assert least <= counted <= most, f"usage counts {counted} requests, and not {least} to {most}"

    def _check_scanner(self):
        stage, where = self._stage, "default/marker-held"
        stage.kube.create("ServiceAccount", where)
        token = stage.kube.mint(where)
        stage.kube.create("ConfigMap", where, data={"token": token})
        stage.herd.told(where, "token.discovered", tokenID=claims(token)["jti"])
        stage.delete("ServiceAccount", where)
        stage.herd.told(where, "token.invalidated")
