"""An installation of tokenherd: its services as real processes, under the chart's RBAC."""

import base64
import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
import requests
import yaml
from jsonschema import Draft7Validator

from tests.support.bus import BusClient
from tests.support.chart import render
from tests.support.guard import install_guard
from tests.support.kube import MANAGED, MANAGED_KINDS, claims, condition, name_of
from tests.support.waiting import eventually
from tokenherd.bus.kv import decode
from tokenherd.manifests.prerequisites import prerequisites
from tokenherd.model.events.subjects import of_ref
from tokenherd.model.events.types import EVENT_TYPES
from tokenherd.model.objects import Change
from tokenherd.model.refs import Ref
from tokenherd.model.text.yaml import to_yaml
from tokenherd.sandbox import Child, NatsServer, PrivateFolder, ReservedPort
from tokenherd.sources import SOURCES, enabled, installation_of

ROOT = Path(__file__).parents[2]
TOKENHERD = [sys.executable, "-m", "tokenherd"]
CRD = to_yaml(*prerequisites(("managedtoken",)))
SERVICE_USERS = "system:serviceaccount:tokenherd:tokenherd-"


def clean_environment():
    ours = ("TOKENHERD_", "OTEL_", "NATS_", "KUBE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return kept | {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("TOKENHERD_CACHE_DIR", "TOKENHERD_SANDBOX_"))
    }


def tokenherd(*arguments, stdin="", **environment):
    settings = clean_environment() | {name: str(value) for name, value in environment.items()}
    command = [*TOKENHERD, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, env=settings, timeout=90)


def shared_file(name):
    """Another project's file, which is kept beside the checkout and not in it."""
    path = ROOT.parent / "shared/data" / name
    return path.read_text() if path.exists() else pytest.skip(f"the upstream file {name} is not here")


@cache
def _rights():
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "tokenherd"}}
    return to_yaml(
        namespace,
        *render(
            only="rbac.yaml",
            name="tests",
            sources=list(SOURCES),
            scanner={"enabled": True},
            webhook={"enabled": True, "certManager": True},
        ),
    )


@cache
def _schema_of(event_type):
    """Every event that any test reads is held to its published schema."""
    schemas = (json.loads(path.read_text()) for path in (ROOT / "schemas/events").iterdir())
    (schema,) = (each for each in schemas if each["title"] == event_type)
    return Draft7Validator(schema, format_checker=Draft7Validator.FORMAT_CHECKER)


def install(kube):
    kube.install_crd(CRD)
    kube.kubectl("apply", "-f", "-", stdin=_rights())
    install_guard(kube)


def kubeconfig_text(server, ca_pem, token):
    cluster = {"server": server, "certificate-authority-data": base64.b64encode(ca_pem.encode()).decode()}
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
    )


class Service(Child):
    port = None

    def lines(self):
        return [
            json.loads(line) for line in self.log.read_text().splitlines(keepends=True) if line[-1] == "\n"
        ]

    def said(self, text):
        return [line for line in self.lines() if text in line["event"]]

    def wait_to_say(self, text, times=1):
        self.wait_until(lambda: len(self.said(text)) >= times, timeout=60)
        return self.said(text)[-1]

    def fetch(self, path):
        with requests.Session() as http:
            http.trust_env = False
            return http.get(f"http://127.0.0.1:{self.port}{path}", timeout=10)

    def metric(self, name):
        return sum(
            map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self.fetch("/metrics").text, re.MULTILINE))
        )

    def metrics(self):
        """All of one instant, each by its name with its labels."""
        samples = re.findall(r"^tokenherd_(.*) (\S+)$", self.fetch("/metrics").text, re.MULTILINE)
        return {name: float(value) for name, value in samples}


class Herd:
    """Entering it starts only NATS. `environment` goes to every service."""

    def __init__(self, kube, *, nats=None, program=TOKENHERD, **environment):
        self.kube = kube
        self.nats = nats or NatsServer(kube.sandbox.tools.nats_server)
        self.program = program
        self.environment = environment
        self.services = []
        self._audit, self._audit_began, self._view_began = [], None, None

    def __enter__(self):
        self._stack = ExitStack()
        self.folder = self._stack.enter_context(PrivateFolder("tokenherd-test-"))
        self._stack.enter_context(self.nats)
        self.bus = self._stack.enter_context(BusClient(self.nats.url))
        return self

    def __exit__(self, failure, *_):
        with self._stack:
            for service in self.services:
                service.kill()
            logs = {service.log.name: service.log.read_text() for service in self.services}
            if failure:
                print(*(f"--- {name}\n{text[-6000:]}" for name, text in logs.items()), sep="\n")
            # The next installation on this cluster would serve these too.
            for kind in (*self._owner_kinds(), *MANAGED_KINDS):
                for item in self.kube.list(kind, selector=MANAGED if kind in MANAGED_KINDS else ""):
                    self.kube.delete(kind, name_of(item))
        crashes = [line for text in logs.values() for line in text.splitlines() if "Traceback" in line]
        assert not crashes, crashes[0].replace("\\n", "\n")

    def kubeconfig(self, service, server=None, ca_pem=None):
        sandbox, path = self.kube.sandbox, self.folder / f"{service}-{len(self.services)}.kubeconfig"
        token = self.kube.mint(f"tokenherd/tokenherd-{service}")
        path.write_text(kubeconfig_text(server or sandbox.server, ca_pem or sandbox.ca_pem, token))
        return str(path)

    def launch(self, command, *arguments, **environment):
        """A value of None takes a variable out."""
        port = self._stack.enter_context(ReservedPort())
        # Loading the system's CAs would take a tenth of a second, for no server that a test has.
        settings = {
            "SSL_CERT_FILE": os.devnull,
            "NATS_URL": self.nats.url,
            "TOKENHERD_LISTEN": f"127.0.0.1:{port}",
        }
        settings |= self.environment | environment
        if "KUBECONFIG" not in settings:
            settings["KUBECONFIG"] = self.kubeconfig(command)
        service = Service(
            [*self.program, command, *arguments],
            log=self.folder / f"{command}-{len(self.services)}.log",
            env=clean_environment()
            | {name: str(value) for name, value in settings.items() if value is not None},
            name=command,
        )
        service.port = port
        self.services.append(service)
        return service

    def start(self, *commands, **environment):
        started = [self.launch(command, **environment) for command in commands or ("watcher", "reconciler")]
        for service in started:
            service.wait_to_say("reconciling" if service.name == "reconciler" else "watching")
        return started[0] if len(started) == 1 else started

    def running(self, *commands):
        alive = (service for service in self.services if service.returncode is None)
        return [service for service in alive if not commands or service.name in commands]

    def stop(self, *commands):
        assert {service.stop() for service in self.running(*commands)} == {0}

    def declare(self, where, **spec):
        return self.kube.create("ManagedToken", where, spec=spec)

    def edit(self, where, **spec):
        return self.kube.patch("ManagedToken", where, {"spec": spec})

    def wake(self, kind, where, lane="bulk"):
        """As the watcher would."""
        namespace, _, name = where.rpartition("/")
        owner = Ref("local", kind, namespace, name)
        self.bus.publish(f"tokenherd.work.{lane}.{of_ref(owner)}", {"v": 1, "owner": owner.key.split("/")})

    def passes(self):
        """How many the running reconcilers have made."""
        self.settle()
        return sum(
            each.metric("tokenherd_pass_duration_seconds_count") for each in self.running("reconciler")
        )

    def wait_for(self, where, reason):
        """The owner, once its Ready condition has this reason for its present spec."""

        def reached():
            owner = self.kube.get("ManagedToken", where)
            ready = condition(owner)
            assert ready.get("reason") == reason, ready
            return ready["observedGeneration"] == owner["metadata"]["generation"] and owner

        return eventually(reached, f"{where} to be {reason}")

    def token(self, where, other_than=None):
        """The token in the Secret, once the status names it and is Ready."""

        def delivered():
            status = self.wait_for(where, "Delivered")["status"]
            token = self.kube.secret(f"{where.partition('/')[0]}/{status['secretName']}").get("token", "")
            named = token.count(".") == 2 and claims(token)["jti"] == status["tokenID"]
            return named and token != other_than and token

        return eventually(delivered, f"{'another' if other_than else 'a'} token for {where}")

    def ready(self, where, **spec):
        self.declare(where, **spec)
        return self.token(where)

    def audit(self, where=None):
        """The events of one owner, or of one namespace, or all. Each gets `what`, `subject` and `headers`."""
        if (began := self.bus.stream("TOKENHERD_AUDIT").created) != self._audit_began:
            self._audit, self._audit_began = [], began
        for message in self.bus.messages("TOKENHERD_AUDIT", after=len(self._audit)):
            event = json.loads(message.data)
            what = event["type"].removeprefix("io.tokenherd.").removesuffix(".v1")
            if what in EVENT_TYPES:
                _schema_of(event["type"]).validate(event)
            self._audit.append(event | {"what": what, "subject": message.subject, "headers": message.headers})

        def names(owner):
            return (None, owner["namespace"], name_of({"metadata": owner}))

        return [event for event in self._audit if where in names(event["data"]["owner"])]

    def forget_streams(self):
        """They are read from their start again, as is needed once NATS has gone back to an older copy."""
        self._audit_began = self._view_began = None

    def told(self, where, what, **data):
        """Waits for such an event, and returns its data."""

        def found():
            events = (event["data"] for event in self.audit(where) if event["what"] == what)
            return next((told for told in events if data.items() <= told.items()), None)

        return eventually(found, f"the event {what} {data} for {where}")

    def story(self, where, since=0):
        self.settle()
        return [(event["what"], event["data"]["reason"]) for event in self.audit(where)[since:]]

    def settle(self, unwatched=None, old_timers=False):
        """Waits until the watcher has read the cluster and the journal, and no work is waiting or in hand.

        `unwatched` is a kind whose watch has been silenced. The first release kept timers in the queues.
        """

        def position():
            return [
                self.bus.stream(f"TOKENHERD_{name}").state.last_seq for name in ("CHANGES", "WORK", "JOURNAL")
            ]

        def at_rest():
            before = position()
            if watchers := self.running("watcher", "run"):
                cluster = self._cluster(unwatched)
                self._check_cache(cluster, unwatched)
                self._check_progress(watchers, cluster)
            for queue in ("urgent", "bulk", *(() if old_timers else ("timer",))):
                consumer = self.bus.consumer("TOKENHERD_WORK", queue)
                # Its num_pending is counted only some time after a message is stored.
                newest = self.bus.last_sequence("TOKENHERD_WORK", f"tokenherd.work.{queue}.>")
                assert newest <= consumer.delivered.stream_seq
                assert old_timers or queue == "timer" or consumer.num_ack_pending == 0
            for reconciler in self.running("reconciler", "run"):
                assert reconciler.metric("tokenherd_messages_in_hand") == 0
            return position() == before

        eventually(at_rest, "tokenherd to come to rest")

    def _owner_kinds(self):
        names = self.environment.get("TOKENHERD_SOURCES", "managedtoken").split(",")
        return [kind for kind in enabled(names) if kind != "ServiceAccount" and kind in self.kube.resources]

    def _cluster(self, unwatched):
        """The metadata of what the watcher watches, by kind."""
        kinds = {"Namespace", *self._owner_kinds(), *MANAGED_KINDS} - {unwatched}
        if "ManagedToken" not in self._owner_kinds():
            kinds.discard("Secret")
        return {kind: self.kube.metadata(kind, MANAGED if kind == "Secret" else "") for kind in kinds}

    def _check_cache(self, cluster, unwatched):
        installation = installation_of(self.running("watcher", "run")[0].said("starting")[0]["name"], {})
        versions, must_be_cached = {}, set()
        for kind, objects in cluster.items():
            for meta in objects:
                ref = Ref("local", kind, meta.get("namespace", ""), meta["name"])
                versions[of_ref(ref)] = meta["resourceVersion"]
                is_ours = installation.labels(ref).items() <= meta.get("labels", {}).items()
                if is_ours or kind == "ServiceAccount" or kind not in MANAGED_KINDS:
                    must_be_cached.add(of_ref(ref))
        if self._view().keys() - versions.keys():
            self._view_began = None  # A tombstone may have come and been cleared since the last look.
        cached = self._view()
        differing = {key for key, _ in cached.items() ^ versions.items()} & (cached.keys() | must_be_cached)
        assert not [key for key in differing if key.split(".")[1] != (unwatched or "").lower()]

    def _check_progress(self, watchers, cluster):
        """An owner's dependencies are in the journal, and some of them are not in the cache."""
        journal = self.bus.last_sequence("TOKENHERD_JOURNAL", "tokenherd.journal.>")
        scraped = [watcher.metrics() for watcher in watchers]
        assert not any(each.get("changes_in_hand") for each in scraped)
        local = next((each for each in scraped if "journal_sequence" in each), None)
        assert local, "no watcher has listed the local cluster"
        assert local["journal_sequence"] >= journal
        for kind, objects in cluster.items():
            if (version := local.get(f'watch_version{{kind="{kind}"}}')) is not None:
                assert all(int(meta["resourceVersion"]) <= version for meta in objects), kind
                # A list has no version for what was deleted.
                assert local[f'watched_objects{{kind="{kind}"}}'] <= len(objects), kind

    def _view(self):
        if (began := self.bus.stream("TOKENHERD_CHANGES").created) != self._view_began:
            self._viewed, self._view_began, self._view_read = {}, began, 0
        for message in self.bus.messages(
            "TOKENHERD_CHANGES", "tokenherd.changes.object.local.>", self._view_read
        ):
            change, self._view_read = decode(message.data, Change), message.seq
            self._viewed[message.subject.split(".", 3)[3]] = (
                change and change.snapshot and change.snapshot.version
            )
        return {key: version for key, version in self._viewed.items() if version}

    def requests(self, since=0):
        """What the services asked of the API server, from its own audit log, and where that log ends."""
        lines = self.kube.requests_logged()
        return [json.loads(line) for line in lines[since:] if SERVICE_USERS in line], len(lines)

    def mark(self):
        self.settle()
        return len(self.kube.requests_logged())

    def writes_since(self, mark):
        """Attempts count too."""
        self.settle()
        return [
            f"{request['verb']} {request['requestURI'].partition('?')[0]}"
            for request in self.requests(mark)[0]
            if request["verb"] not in ("get", "list", "watch")
            and request["user"]["username"].startswith(SERVICE_USERS)
        ]
