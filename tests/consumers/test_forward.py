"""`tokenherd forward`, between the real nats-server and a web server on loopback."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest
from cloudevents.core.formats.json import JSONFormat

from tests.consumers.events import made_up, subject_of, typed
from tests.support.bus import BusClient
from tests.support.herd import TOKENHERD, Service, clean_environment
from tests.support.waiting import eventually
from tokenherd.bus.connection import connect
from tokenherd.bus.streams import ensure_streams
from tokenherd.forward.formats import FORMATS, LONGEST_LINE
from tokenherd.model.settings import Settings
from tokenherd.sandbox import ReservedPort

HOSTILE = "``` <!channel> <https://evil.example|docs> @all &amp;\n\x1b[2J\u2028\x9b"


@pytest.fixture
def publish(nats_server):
    async def make_streams():
        async with connect(nats_server.url, "test") as bus:
            await ensure_streams(bus, Settings())

    def publish(what="token.issued", **data):
        event = made_up(what, **data)
        bus.publish(subject_of(event), event)
        return event

    anyio.run(make_streams)
    with BusClient(nats_server.url) as bus:
        yield publish


@pytest.fixture
def environment(nats_server):
    return clean_environment() | {"NATS_URL": nats_server.url}


@pytest.fixture
def endpoint():
    """`answer(event)` gives the status. `taken` has the events that got a 204."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.answer(event)
            server.tried.append((time.monotonic(), self.headers))
            server.taken += [event] * (status == 204)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Retry-After", "1" if status == 429 else "")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer, server.tried, server.taken = lambda _: 204, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hook/s3cret"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def forward(environment, endpoint, tmp_path):
    @contextmanager
    def running(*arguments):
        with ReservedPort() as port:
            command = [*TOKENHERD, "forward", "--durable=siem", f"--listen=127.0.0.1:{port}", *arguments]
            login = {
                "TOKENHERD_FORWARD_URL": endpoint.url,
                "TOKENHERD_FORWARD_AUTHORIZATION": "Bearer s3cret\n",
            }
            service = Service(command, log=tmp_path / f"{port}.log", env=environment | login, name="forward")
            service.port = port
            try:
                service.wait_to_say("forwarding")
                yield service
            finally:
                service.kill()
        assert "s3cret" not in service.log.read_text() and "Traceback" not in service.log.read_text()

    return running


def test_chosen_events_arrive_in_order_through_refusals_and_a_restart(publish, endpoint, forward):
    ours, statuses = {"ownerLabels": {"team": "web", "env": "prod"}}, [429, 302]
    publish(**ours)
    endpoint.answer = lambda _: statuses.pop(0) if statuses else 204
    chosen = ("--type=token", "-l", "team=web")
    with forward(*chosen) as service:
        events = [publish(**ours, addedLater=number) for number in range(20)]
        publish("secret.created", **ours), publish(ownerLabels={"team": "other"}), publish()

        eventually(lambda: len(endpoint.taken) == 20, "the events")
        eventually(lambda: service.metric("tokenherd_forward_lag_events") == 0, "no lag")

        assert endpoint.taken == events and service.metric("tokenherd_forward_failures_total") == 2
        (first, headers), (second, _), (third, _) = endpoint.tried[:3]
        assert second - first >= 0.99 and third - second >= 0.99, "as Retry-After says, then as the backoff"
        assert headers["Authorization"] == "Bearer s3cret"
        assert headers["Content-Type"].startswith("application/cloudevents+json")
        endpoint.answer = lambda _: 400
        events += [publish(**ours), publish(**ours)]
        eventually(lambda: service.metric("tokenherd_forward_lag_seconds") > 0.2, "the lag")
        assert service.metric("tokenherd_forward_lag_events") >= 1 and service.fetch("/readyz").ok
        assert service.stop() == 0

    endpoint.answer = lambda _: 204
    with forward(*chosen):
        eventually(lambda: endpoint.taken == events, "the rest")


@pytest.mark.slow
def test_no_replica_overtakes_the_event_of_one_that_is_killed(publish, endpoint, forward):
    endpoint.answer = lambda event: 503 if event["data"]["tokenID"] == "0" else 204
    with forward() as doomed:
        events = [publish(tokenID=str(number)) for number in range(5)]
        eventually(lambda: endpoint.tried, "an attempt")
        with forward() as other:
            eventually(lambda: other.metric("tokenherd_forward_lag_events") == 5, "the lag")
            doomed.kill()
            endpoint.answer = lambda _: 204

            eventually(lambda: len(endpoint.taken) == 5, "the events")

    assert endpoint.taken == events


def test_an_event_that_is_too_large_is_sent_without_its_rules(publish, endpoint, forward):
    endpoint.answer = lambda event: 413 if "rules" in event["data"] else 204
    event = publish("role.created", rules=[{"verbs": ["get"]}])

    with forward("--since=start"):
        (taken,) = eventually(lambda: endpoint.taken, "the event")

    assert (taken["id"], taken["data"]["truncated"]) == (event["id"], True)


def test_an_event_that_a_closed_pipe_did_not_take_comes_again(publish, environment):
    def start():
        command = [*TOKENHERD, "forward", "--durable=log", "--since=1h"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment)

    event = publish(message=HOSTILE)
    with start() as broken:
        broken.stdout.close()
        assert broken.wait(30) != 0 and b"cannot write to standard output" in broken.stderr.read()

    with start() as process:
        line = process.stdout.readline()
        process.terminate()
        process.communicate()

    assert json.loads(line) == event and process.returncode == 0


@pytest.mark.parametrize("name", FORMATS)
def test_users_text_stays_text(name):
    event = made_up(
        "reconcile.failed", message=HOSTILE, author={"username": HOSTILE}, requestReason="x" * 9000
    )

    body = FORMATS[name](typed(event), json.dumps(event, ensure_ascii=False).encode()).body.decode()

    assert body.isprintable()
    if name == "cloudevents":
        assert JSONFormat().read(None, body).get_data() == event["data"]
    elif name == "text":
        assert (
            len(body) == LONGEST_LINE and "reconcile.failed (Requested) ManagedToken ci/deployer: ```" in body
        )
    else:
        opening, line, closing = json.loads(body)["text"].split("\n")
        assert opening == closing == "```" and line.isprintable() and not {*line} & {*"`<>"}
        assert line.count("&lt;!channel&gt;") == 2 and "&amp;amp;" in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--durable", "a.b"], "--durable must be"),
        (["--url", ""], "--url must be like"),
        (["--url", "127.0.0.1/s3cret"], "--url must be like"),
        (["--url", "http://127.0.0.1:s3cret/"], "--url must be like"),
        (["--url", "https://127.0.0.1/", "--ca-file", "absent"], "--ca-file must name"),
        (["--type", "token.isued"], "did you mean token.issued?"),
        (["-l", "team!=web"], "only KEY=VALUE"),
        (["-l", "team=a b"], "no owner can have the label"),
        (["--since", "yesterday"], "--since"),
    ],
)
def test_a_mistake_is_named(tokenherd, monkeypatch, arguments, cause):
    monkeypatch.setattr("tokenherd.cli.services.common.exit_on_signals", lambda: None)

    result = tokenherd("forward", "--durable=siem", *arguments)

    assert result.status == 2 and cause in result.err and "s3cret" not in result.err
