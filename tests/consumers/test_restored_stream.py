"""What a subscriber makes of an audit stream that was put back, or that only looks new."""

import shutil

import anyio
import anyio.lowlevel
import pytest

from tests.consumers.test_subscribing import Stream
from tokenherd.bus.audit_log import replay
from tokenherd.bus.connection import connect
from tokenherd.sandbox import NatsServer, ensure_nats_server

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(60)]


@pytest.fixture
async def stream(nats_server):
    await (stream := Stream(nats_server)).tell("old")
    return stream


@pytest.fixture
async def stream_on_2_10():
    """That NATS gives a stream a new creation time when it is updated between two restarts."""
    with NatsServer(ensure_nats_server(line="2.10")) as server:
        await (stream := Stream(server)).tell("old")
        yield stream


async def copy_store(server, source, target):
    def copy():
        server.stop()
        shutil.rmtree(server.folder / target, ignore_errors=True)
        shutil.copytree(server.folder / source, server.folder / target)
        server.start()

    await anyio.to_thread.run_sync(copy)


async def extent_of(stream):
    async with connect(stream.server.url, "test") as bus:
        extent = await replay.read_extent(bus)
        return extent.created, await replay.whole_since(bus, extent)


async def test_a_new_creation_time_is_no_gap(stream_on_2_10):
    stream = stream_on_2_10
    async with stream.subscriber() as take:
        created, _ = await extent_of(stream)
        await anyio.to_thread.run_sync(stream.server.restart)
        await stream.keep_only(100)
        await anyio.to_thread.run_sync(stream.server.restart)
        await stream.tell("a")

        later, whole_since = await extent_of(stream)
        assert created <= whole_since < later
        assert await take(1) == ["a"]


@pytest.mark.parametrize("durable", [None, "d"])
@pytest.mark.parametrize("new", ["x", "xyz"], ids=["shorter", "longer"])
async def test_an_older_copy_is_a_gap_and_no_new_event_is_missed(stream, durable, new):
    busy = anyio.Event()
    async with stream.subscriber(
        lambda e: busy.wait() if e.data.token_id == "b" else anyio.lowlevel.checkpoint(), durable=durable
    ) as take:
        await copy_store(stream.server, "jetstream", "backup")
        await stream.tell("a", "b")
        assert await take(2) == ["a", "b"]

        await copy_store(stream.server, "backup", "jetstream")
        await stream.tell(*new)
        busy.set()

        assert await take(1 + len(new)) == [None, *new]
