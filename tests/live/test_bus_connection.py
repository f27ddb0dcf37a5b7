"""A service opens a new connection for each session, so one that dies must leave nothing behind."""

import asyncio

import pytest

from tokenherd.bus.connection import connect


@pytest.mark.anyio
async def test_a_connection_that_dies_with_unsent_data_leaves_no_task(nats_server):
    async def ignore(_message):
        pass

    before = asyncio.all_tasks()
    async with connect(nats_server.url, "test") as bus:
        await bus.client.subscribe("anything", cb=ignore)
        await bus.client.flush()
        started = asyncio.all_tasks() - before
        bus.client._transport._io_writer.transport.abort()
        await bus.client.publish("anything", b"never sent")

    _, left = await asyncio.wait(started, timeout=5)
    assert not left
