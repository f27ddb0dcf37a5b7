"""The servers and services of a run, and the records that the checker reads afterwards."""

import json
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import nats.errors
from anyio.from_thread import start_blocking_portal

from tests.chaos.collector import Collector
from tests.chaos.gateway import gateway_to
from tests.chaos.nats_cluster import NatsCluster
from tests.chaos.network import Link
from tests.chaos.optional_services import OptionalServices
from tests.chaos.seat import NAME, Seat, program
from tests.chaos.witness import PatientKube, Witness
from tests.support.herd import Herd
from tests.support.waiting import eventually
from tokenherd.bus.kv import decode
from tokenherd.model.bus.journal import Entry
from tokenherd.sandbox import Sandbox

CLAIM_SECONDS = 2
STREAMS = tuple(f"TOKENHERD_{name}" for name in ("CHANGES", "WORK", "JOURNAL", "AUDIT"))
EVERY_SOURCE = "managedtoken,addon,rbacdefinition,kubesphere"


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


class Stage:
    """A wide one has every source and service, and a second cluster, and may begin on an older release."""

    def __init__(
        self, kube, *, reconcilers=3, clustered=True, without="nothing", wide=False, old_release=None
    ):
        self.kube, self.sandbox = kube, kube.sandbox
        self._reconcilers, self._clustered, self._without = reconcilers, clustered, without
        self.wide, self.old_release, self.is_upgrading = wide, old_release, bool(old_release)
        self.api_is_up = threading.Lock()  # Held by whoever must know what became of a request.
        self.deleted_by_others = set()  # UIDs.
        self.seats, self.wipes, self.optional_services = [], [], None
        self.outages = []  # From when to when NATS or the API server was down, so that nothing could be done.
        self._events = {}

    def __enter__(self):
        with ExitStack() as self._stack:
            enter = self._stack.enter_context
            self.witness = enter(Witness(self.sandbox))
            self.gateway = enter(gateway_to(self.sandbox))
            self.collector = enter(Collector())
            self._portal = enter(start_blocking_portal())
            self._links = enter(ExitStack())
            herd = Herd(
                self.kube,
                nats=NatsCluster(self.sandbox.tools.nats_server) if self._clustered else None,
                program=program(without=self._without),
                TOKENHERD_NAME=NAME,
                TOKENHERD_SOURCES=EVERY_SOURCE if self.wide else "managedtoken",
                TOKENHERD_CLAIM=f"{CLAIM_SECONDS}s",
                TOKENHERD_RESTORE_GRACE="5s",
                TOKENHERD_STREAM_REPLICAS=3 if self._clustered else 1,
                OTEL_EXPORTER_OTLP_ENDPOINT=self.collector.url,
            )
            self.herd = enter(herd)
            self.watchers = [self.add_seat("watcher")]
            self.reconcilers = [self.add_seat("reconciler") for _ in range(self._reconcilers)]
            for seat in self.seats:
                seat.wait_until_serving()
            if self.wide and not self.old_release:
                self._add_what_is_new()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *failure):
        return self._stack.__exit__(*failure)

    def add_seat(self, command):
        self.seats.append(seat := Seat(self, command))
        return seat

    def link_to(self, url):
        return self._links.enter_context(self._portal.wrap_async_context_manager(Link(url).serving()))

    def upgrade(self):
        """One service after another, as a rollout does."""
        self.old_release = None
        self.herd.settle = partial(self.herd.settle, old_timers=True)
        for seat in self.seats:
            with seat.busy:
                seat.service.stop()
                seat.start()
        self._add_what_is_new()
        self.is_upgrading = False

    def _add_what_is_new(self):
        self.watchers.append(self.add_seat("watcher"))
        self.optional_services = self._stack.enter_context(OptionalServices(self))

    def client(self):
        """For another thread."""
        kube = PatientKube(self.sandbox)
        kube.resources = self.kube.resources
        return kube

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
        self.herd.forget_streams()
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
