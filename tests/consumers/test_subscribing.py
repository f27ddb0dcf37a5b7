"""`tokenherd.audit`, on a real nats-server."""

import json
import math
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import anyio
import pytest
from opentelemetry import trace

from tests.consumers.events import TRACE_ID, made_up, subject_of
from tokenherd import audit
from tokenherd.bus.audit_log import subscribe
from tokenherd.bus.connection import connect
from tokenherd.bus.streams import ensure_streams
from tokenherd.model.settings import Settings

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(60)]


class Stream:
    def __init__(self, server):
        self.server = server

    async def tell(self, *token_ids, what="token.issued", **more):
        async with connect(self.server.url, "test") as bus:
            await ensure_streams(bus, Settings())
            for token_id in token_ids:
                event = made_up(what, tokenID=token_id, **more)
                await bus.publish(subject_of(event), json.dumps(event).encode())

    async def keep_only(self, count):
        async with connect(self.server.url, "test") as bus:
            config = (await bus.jetstream.stream_info("TOKENHERD_AUDIT")).config
            await bus.jetstream.update_stream(config, max_msgs=count)

    @asynccontextmanager
    async def subscriber(self, then=None, **options):
        """Yields a function that waits for the next token ids. A gap shows as its count."""
        send, receive = anyio.create_memory_object_stream(math.inf)

        async def handler(event):
            send.send_nowait(event.data.token_id)
            if then:
                await then(event)

        async def on_gap(gap):
            send.send_nowait(gap.count)

        async def run(task_status):
            await audit.subscribe(
                handler, on_gap=on_gap, nats_url=self.server.url, task_status=task_status, **options
            )

        async def take(count):
            with anyio.fail_after(12):
                return [await receive.receive() for _ in range(count)]

        with send, receive:
            async with anyio.create_task_group() as tasks:
                await tasks.start(run)
                yield take
                tasks.cancel_scope.cancel()


@pytest.fixture
async def stream(nats_server):
    await (stream := Stream(nats_server)).tell()
    return stream


async def test_from_now_from_a_time_and_from_the_start(stream):
    await stream.tell("a")
    between = datetime.now(UTC)
    await stream.tell("b")

    async with (
        stream.subscriber() as from_now,
        stream.subscriber(since=between) as from_then,
        stream.subscriber(since="start") as from_start,
    ):
        await stream.tell("c")

        assert (await from_now(1), await from_then(2), await from_start(3)) == (
            ["c"],
            list("bc"),
            list("abc"),
        )


async def test_filters_and_what_it_does_not_know(stream):
    async with stream.subscriber(types=["token.*", "*.deleted"], namespace="ci", name="a.b") as take:
        await stream.tell("other type", what="secret.created", name="a.b")
        await stream.tell("other namespace", namespace="cd", name="a.b")
        await stream.tell("other name")
        async with connect(stream.server.url, "test") as bus:
            await bus.publish("tokenherd.audit.token.issued.local.ci.managedtoken.a%2Eb", b"\xff")
        await stream.tell("new", what="token.teleported", name="a.b", reason="Whim", destination={"x": 1})
        await stream.tell("deleted", what="role.deleted", name="a.b")

        assert await take(2) == ["new", "deleted"]


async def test_a_durable_name_resumes_at_the_event_whose_handler_did_not_return(stream):
    async def hang_on_b(event):
        await anyio.sleep(math.inf if event.data.token_id == "b" else 0)

    async with stream.subscriber(hang_on_b, durable="d") as take:
        await stream.tell("a", "b")
        assert await take(2) == ["a", "b"]
    await stream.tell("c")

    async with stream.subscriber(durable="d") as take:
        assert await take(2) == ["b", "c"]


async def test_an_event_whose_handler_raises_comes_again_and_holds_up_no_other(stream):
    failures = [RuntimeError("not now")]

    async def fail_once(_event):
        if failures:
            raise failures.pop()

    await stream.tell("a", "b")
    async with stream.subscriber(fail_once, since="start") as take:
        assert await take(3) == ["a", "b", "a"]


async def test_replicas_share_the_work_and_a_slow_one_keeps_its_event(stream, monkeypatch):
    monkeypatch.setattr(subscribe, "ACK_WAIT_SECONDS", 0.9)
    failures = iter([True, True])

    async def outlast_the_ack_wait(event):
        if event.data.token_id == "c" and next(failures, False):
            raise RuntimeError("the retries take three seconds")

    async with stream.subscriber(lambda _: anyio.sleep_forever(), durable="d") as slow:
        await stream.tell("a")
        assert await slow(1) == ["a"]
        async with stream.subscriber(outlast_the_ack_wait, durable="d") as quick:
            await stream.tell("b", "c")
            assert await quick(4) == ["b", "c", "c", "c"]


async def test_the_trace_goes_on_in_a_plain_handler_too(stream):
    await stream.tell("a")

    with anyio.fail_after(12) as scope:

        def handler(_event):
            traces.append(f"{trace.get_current_span().get_span_context().trace_id:032x}")
            anyio.from_thread.run_sync(scope.cancel)

        traces = []
        await audit.subscribe(handler, since="start", nats_url=stream.server.url)

    assert traces == [TRACE_ID]


async def test_it_says_how_many_events_retention_dropped_while_it_was_away(stream):
    await stream.keep_only(2)
    async with stream.subscriber(durable="d") as take:
        for token_id in "abc":  # Dropping those that it has seen is no gap.
            await stream.tell(token_id)
            assert await take(1) == [token_id]
    await stream.tell(*"defgh")
    await anyio.to_thread.run_sync(stream.server.restart)

    async with stream.subscriber(durable="d") as take, stream.subscriber(since="start") as new:
        assert (await take(3), await new(3)) == ([3, "g", "h"], [6, "g", "h"])


async def test_and_while_it_was_busy(stream):
    await stream.keep_only(2)
    free = anyio.Event()
    async with stream.subscriber(lambda _: free.wait()) as take:
        await stream.tell("a")
        assert await take(1) == ["a"]
        await stream.tell(*"bcdef")
        free.set()

        assert await take(3) == [3, "e", "f"]


async def test_it_outlives_a_restart_of_nats_and_says_when_the_data_was_lost(stream):
    async with stream.subscriber() as take:
        await anyio.to_thread.run_sync(stream.server.restart)
        await stream.tell("a")
        assert await take(1) == ["a"]

        await anyio.to_thread.run_sync(stream.server.wipe)
        await stream.tell("b")
        assert await take(2) == [None, "b"]


async def test_what_on_gap_raises_ends_the_subscription(stream):
    def give_up(gap):
        raise LookupError(gap)

    await stream.keep_only(1)
    await stream.tell("a", "b")

    with pytest.raises(LookupError, match="dropped 1 unread audit event before"):
        await audit.subscribe(print, since="start", on_gap=give_up, nats_url=stream.server.url)


@pytest.mark.parametrize(
    "options", [{"durable": "a.>"}, {"since": "noon"}, {"since": datetime.fromisoformat("2027-01-01")}]
)
async def test_arguments_that_cannot_be_used(options, nats_server):
    with pytest.raises(audit.TokenherdError, match=next(iter(options))):
        await audit.subscribe(print, nats_url=nats_server.url, **options)
