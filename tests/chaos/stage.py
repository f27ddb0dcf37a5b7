"""The servers and services of a run, and the records that the checker reads afterwards."""

import json
import signal
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import nats.errors

from tests.chaos.collector import Collector
from tests.chaos.gateway import gateway_to
from tests.chaos.nats_cluster import NatsCluster
from tests.chaos.witness import Witness
from tests.support.herd import Herd, kubeconfig_text
from tests.support.waiting import eventually
from tokenherd.bus.kv import decode
from tokenherd.model.journal import Entry
from tokenherd.sandbox import Sandbox

CLAIM_SECONDS = 2
STREAMS = tuple(f"TOKENHERD_{name}" for name in ("CHANGES", "WORK", "JOURNAL", "AUDIT"))
_LAUNCHING = threading.Lock()  # A herd numbers its logs.


def control_plane(tools=None):
    """With no controller manager, whatever is deleted was deleted by the workload or by tokenherd."""
    flags = ["--watch-cache=false", "--etcd-compaction-interval=0"]
    return Sandbox(tools, controller_manager=False, nats=False, audit_log=True, apiserver_flags=flags)


@dataclass
class Wipe:
    """The writes whose events may have been lost with the bus."""

    began: float
    ended: float
    unsettled: set  # The plan ids and object UIDs of the writes that the journal had in hand.


class Seat:
    """One service, through all its restarts. Its requests are known by its token."""

    def __init__(self, stage, command, number):
        self._herd, self.command = stage.herd, command
        self._token = stage.kube.mint(f"tokenherd/tokenherd-{command}", expirationSeconds=86400)
        self._kubeconfig = stage.herd.folder / f"seat-{number}.kubeconfig"
        self._kubeconfig.write_text(kubeconfig_text(stage.gateway.url, stage.gateway.ca_pem, self._token))
        self.busy = threading.Lock()
        self.start()

    def start(self):
        with _LAUNCHING:
            self.service = self._herd.launch(self.command, KUBECONFIG=self._kubeconfig)

    def wait_until_serving(self):
        self.service.wait_to_say("watching" if self.command == "watcher" else "reconciling")

    def sent(self, request):
        return request.headers.get("Authorization") == f"Bearer {self._token}"

    def kill(self):
        self.service.signal(signal.SIGKILL)

    def restart(self):
        status = self.service.kill()
        assert status == -signal.SIGKILL, f"a {self.command} ended by itself, with status {status}"
        self.start()


class Stage:
    def __init__(self, kube, *, reconcilers=3, clustered=True, without="nothing"):
        self.kube, self.sandbox = kube, kube.sandbox
        self._reconcilers, self._clustered, self._without = reconcilers, clustered, without
        self.api_is_up = threading.Lock()  # Held by whoever must know what became of a request.
        self.deleted_by_others = set()  # UIDs.
        self.wipes = []
        self._events = {}

    def __enter__(self):
        with ExitStack() as stack:
            self.witness = stack.enter_context(Witness(self.sandbox))
            self.gateway = stack.enter_context(gateway_to(self.sandbox))
            self.collector = stack.enter_context(Collector())
            herd = Herd(
                self.kube,
                nats=NatsCluster(self.sandbox.tools.nats_server) if self._clustered else None,
                program=[sys.executable, "-P", Path(__file__).with_name("service.py"), self._without],
                TOKENHERD_CLAIM=f"{CLAIM_SECONDS}s",
                TOKENHERD_RESTORE_GRACE="5s",
                TOKENHERD_STREAM_REPLICAS=3 if self._clustered else 1,
                OTEL_EXPORTER_OTLP_ENDPOINT=self.collector.url,
            )
            self.herd = stack.enter_context(herd)
            commands = ["watcher", *["reconciler"] * self._reconcilers]
            self.seats = [Seat(self, command, number) for number, command in enumerate(commands)]
            self.watcher, *self.reconcilers = self.seats
            for seat in self.seats:
                seat.wait_until_serving()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *failure):
        return self._cleanup.__exit__(*failure)

    def delete(self, kind, where):
        """As someone other than tokenherd."""
        if gone := self.kube.call("DELETE", self.kube.path_of(kind, where), allow=(404,)):
            self.deleted_by_others.add(gone["metadata"].get("uid") or gone["details"]["uid"])

    def wait_for_the_api(self):
        """A server that says it is ready may not serve custom resources yet."""
        eventually(
            lambda: self.kube.call("GET", self.kube.path("ManagedToken")), "ManagedTokens to be served"
        )

    def on_the_bus(self, action, what):
        """Tries until NATS has a leader that answers."""

        def attempt():
            try:
                return [action()]
            except (nats.errors.Error, OSError) as error:
                raise AssertionError(repr(error)) from error

        return eventually(attempt, what, timeout=120)[0]

    def events(self):
        """Each audit event once, also those from before a wipe."""
        for event in self.on_the_bus(self.herd.audit, "the audit stream"):
            self._events.setdefault(event["id"], event)
        return list(self._events.values())

    def wipe_the_bus(self):
        self.events()  # Most of them now, to keep short the time in which one can be lost.
        began = time.time()
        journal = self.on_the_bus(
            lambda: self.herd.bus.messages("TOKENHERD_JOURNAL", "tokenherd.journal.owner.>"), "the journal"
        )
        pending_writes = [
            intent for message in journal for intent in decode(message.data, Entry).pending_writes
        ]
        self.events()
        self.herd.nats.wipe()
        unsettled = {key for intent in pending_writes for key in (intent.plan, intent.uid) if key}
        self.wipes.append(Wipe(began, time.time(), unsettled))

    def save(self, folder):
        """The logs and records, to find out why a run failed. Tokens are left out."""
        folder.mkdir(parents=True, exist_ok=True)
        for log in (*self.herd.folder.glob("*.log"), *self.herd.nats.folder.glob("*.log")):
            (folder / log.name).write_bytes(log.read_bytes())
        (folder / "requests.jsonl").write_bytes(self.sandbox.audit_log.read_bytes())
        history = (vars(v) | {"object": v.object | {"data": None}} for v in self.witness.history())
        bus = (
            {
                "subject": message.subject,
                "sequence": message.seq,
                "body": message.data.decode(errors="replace"),
            }
            for stream in ("CHANGES", "WORK", "JOURNAL")
            for message in self.herd.bus.messages(f"TOKENHERD_{stream}")
        )
        lanes = (repr(self.herd.bus.consumer("TOKENHERD_WORK", lane)) for lane in ("urgent", "bulk", "timer"))
        for name, rows in (("history", history), ("events", self.events()), ("bus", bus), ("lanes", lanes)):
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
