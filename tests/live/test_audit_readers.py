"""The audit readers' account, on the chart's own NATS configuration."""

import json
import re
import sys

import nats
import pytest

from tests.support.bus import BusClient
from tests.support.chart import render
from tests.support.containers import Pods, secret
from tests.support.herd import ROOT, TOKENHERD, tokenherd
from tests.support.waiting import eventually
from tokenherd.bus.connection import connect
from tokenherd.bus.streams import AUDIT, CHANGES, JOURNAL, WORK, ensure_streams
from tokenherd.model.settings import Settings

pytestmark = pytest.mark.anyio

PRIVATE = {CHANGES: "tokenherd.changes.x", WORK: "tokenherd.work.x", JOURNAL: "tokenherd.journal.x"}
SUBJECT = "tokenherd.audit.token.revoked.local.ci.managedtoken.app"
PULL_WORK = f"$JS.API.CONSUMER.MSG.NEXT.{WORK}.urgent"
TARGETS = [
    *PRIVATE.values(),
    SUBJECT,
    PULL_WORK,
    f"$JS.API.STREAM.PURGE.{WORK}",
    f"$JS.API.STREAM.DELETE.{AUDIT}",
]


def event(name, number):
    owner = {"kind": "ManagedToken", "namespace": "ci", "name": "app", "uid": "u"}
    return {
        "specversion": "1.0",
        "id": f"{name}-{number}",
        "source": f"/tokenherd/{name}",
        "type": "io.tokenherd.token.revoked.v1",
        "time": "2027-01-02T03:04:05Z",
        "traceparent": "",
        "data": {"owner": owner, "object": owner | {"cluster": "local"}, "reason": "OwnerDeleted"},
    }


class Installation(Pods):
    """Its NATS alone, with one message in each stream."""

    def __init__(self):
        passwords = secret("tokenherd-nats", {key: key * 4 for key in ("services", "audit", "routes")})
        super().__init__([*render(nats={"passwordSecret": "tokenherd-nats"}), passwords])

    async def open(self, name):
        self.start_nats()
        self.reader = self.nats_url("audit", "audit")
        async with connect(self.nats_url("tokenherd", "services"), "tests") as bus:
            await ensure_streams(bus, Settings(name=name))
        self.bus = self.enter_context(BusClient(self.nats_url("tokenherd", "services")))
        for subject in PRIVATE.values():
            self.bus.publish(subject, b"private")
        self.bus.publish(SUBJECT, event(name, 1))

    def state(self):
        streams = map(self.bus.stream, (*PRIVATE, AUDIT))
        return {
            it.config.name: (
                it.config,
                it.state.messages,
                it.state.last_seq,
                it.config.name == AUDIT or it.state,
            )
            for it in streams
        }


@pytest.fixture(scope="module")
async def prod():
    with Installation() as installation:
        await installation.open("prod")
        yield installation


async def test_a_reader_replays_with_the_command_and_with_a_plain_client(prod):
    done = tokenherd("audit", "-A", "-ojson", NATS_URL=prod.reader)
    assert json.loads(done.stdout.splitlines()[0])["id"] == "prod-1", done.stderr

    async with await nats.connect(prod.reader) as client:
        subscription = await client.jetstream().pull_subscribe("tokenherd.audit.>", "plain", stream=AUDIT)
        (message,) = await subscription.fetch()
        await message.ack_sync()
    assert (message.subject, json.loads(message.data)["id"]) == (SUBJECT, "prod-1")


async def test_a_siem_follows_two_installations_and_goes_on_where_it_stopped(prod):
    with Installation() as edge:
        await edge.open("edge")

        def start(name):
            command = [sys.executable, str(ROOT / "examples/consumers/siem.py")]
            return edge.run(name, command, {"AUDIT_URLS": f"{prod.reader} {edge.reader}"}, {}, {})

        def has_read(siem, *ids):
            eventually(lambda: sorted(line["id"] for line in siem.lines()) == sorted(ids), ids)
            for bus in (prod.bus, edge.bus):
                eventually(lambda bus=bus: not bus.consumer(AUDIT, "siem").num_ack_pending, "the acks")

        siem = start("siem")
        has_read(siem, "prod-1", "edge-1")
        edge.bus.publish(SUBJECT, event("edge", 2))
        has_read(siem, "prod-1", "edge-1", "edge-2")
        siem.kill()
        eventually(lambda: not edge.bus.consumer(AUDIT, "siem").num_waiting, "its pull to end")
        edge.bus.publish(SUBJECT, event("edge", 3))
        has_read(start("again"), "edge-3")


async def test_forward_needs_no_more_than_a_readers_login(prod):
    command = [*TOKENHERD, "forward", "--durable=log", "--since=start"]
    forward = prod.run("forward", command, {"NATS_URL": prod.reader}, {}, {})

    eventually(lambda: "prod-1" in [line.get("id") for line in forward.lines()], "the event")
    eventually(lambda: prod.bus.consumer(AUDIT, "forward-log").ack_floor.stream_seq, "its ack")
    assert forward.stop() == 0


async def test_a_reader_reads_and_writes_nothing_else(prod):
    prod.bus.call(lambda js: js.add_consumer(WORK, durable_name="urgent", ack_policy="explicit"))
    before, heard = prod.state(), []

    async def hear(message):
        heard.append(message.data)

    async def refused(_error):
        pass

    def consumer(stream, name, **config):
        return json.dumps({"stream_name": stream, "config": {"name": name, "ack_policy": "none", **config}})

    async with await nats.connect(prod.reader, error_cb=refused) as client:
        await client.subscribe(">", cb=hear)

        async def ask(operation, body=""):
            return json.loads((await client.request(f"$JS.API.{operation}", body.encode(), 10)).data)

        for stream in PRIVATE:
            for operation, body in {
                f"STREAM.INFO.{stream}": "",
                f"STREAM.MSG.GET.{stream}": '{"seq": 1}',
                f"CONSUMER.CREATE.{stream}.x": consumer(stream, "x"),
                f"CONSUMER.CREATE.{AUDIT}.x": consumer(stream, "x"),
            }.items():
                assert "error" in await ask(operation, body), operation
            await client.publish(f"$JS.API.DIRECT.GET.{stream}.{PRIVATE[stream]}", reply="unanswered")
        shrunk = json.dumps(before[AUDIT][0].as_dict() | {"max_age": 3600 * 10**9}).encode()
        for operation, body in {"DELETE": b"", "PURGE": b"", "UPDATE": shrunk}.items():
            await client.publish(f"$JS.API.STREAM.{operation}.{AUDIT}", body, reply="unanswered")
        assert "error" in await ask("STREAM.CREATE.mine", '{"name": "mine"}')

        assert "error" not in await ask(f"CONSUMER.CREATE.{AUDIT}.pull", consumer(AUDIT, "pull"))
        for number, target in enumerate(TARGETS):
            await client.publish(target, b"")
            # The server writes where a request's reply subject, or a consumer's deliver subject, says.
            await client.publish(f"$JS.API.STREAM.INFO.{AUDIT}", b"", reply=target)
            await client.publish(
                f"$JS.API.CONSUMER.MSG.NEXT.{AUDIT}.pull", b'{"no_wait": true}', reply=target
            )
            pushing = consumer(AUDIT, f"p{number}", deliver_subject=target, headers_only=True)
            assert not (await ask(f"CONSUMER.CREATE.{AUDIT}.p{number}", pushing)).get("push_bound"), target
        prod.bus.publish(SUBJECT + "2", b"not for a plain subscriber")
        assert "error" not in await ask(f"STREAM.INFO.{AUDIT}")
        await client.flush()

    config, messages, last, rest = before[AUDIT]
    assert prod.state() == before | {AUDIT: (config, messages + 1, last + 1, rest)}
    assert heard and b"private" not in heard
    assert prod.bus.consumer(WORK, "urgent").num_pending == 1


@pytest.mark.parametrize("login", ["", "audit:not-the-password@"])
async def test_nobody_else_gets_in(prod, login):
    done = tokenherd("audit", "-A", NATS_URL=f"nats://{login}127.0.0.1:{prod.nats_ports[0]}")
    assert done.returncode == 2 and re.search("Authorization Violation|refuses a login", done.stderr)
    assert "not-the-password" not in done.stderr + prod.logs()
