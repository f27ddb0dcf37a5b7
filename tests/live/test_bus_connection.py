"""One connection to NATS: what it sends, and what it leaves behind when it dies."""

import asyncio

import pytest

from tokenherd.bus import connection
from tokenherd.bus.connection import BusError, connect


@pytest.mark.anyio
async def test_a_connection_that_dies_with_unsent_data_leaves_no_task(nats_server):
    before = asyncio.all_tasks()
    async with connect(nats_server.url, "test") as bus:
        with pytest.raises(BusError, match="nothing answered"):
            await bus.publish("anything", b"")
        started = asyncio.all_tasks() - before
        bus.client._transport._io_writer.transport.abort()
        await bus.client.publish("anything", b"never sent")

    _, left = await asyncio.wait(started, timeout=5)
    assert not left


@pytest.mark.anyio
@pytest.mark.parametrize("headers", [None, {"traceparent": "00-é", "Nats-Msg-Id": "a b"}])
async def test_a_request_arrives_as_it_was_sent(nats_server, headers):
    body = b"\r\nPUB other 0\r\n\xff"
    async with connect(nats_server.url, "test") as bus:
        requests = await bus.client.subscribe("echo")
        sent = await bus.send("echo", body, headers)
        request = await requests.next_msg(30)
        await request.respond(b"heard")

        assert (request.data, request.headers) == (body, headers)
        assert (await sent.reply()).data == b"heard"


@pytest.mark.anyio
@pytest.mark.parametrize("subject", ["", "a b", "a\tb", "a\r\nPING"])
async def test_no_text_can_break_out_of_a_subject(nats_server, subject):
    async with connect(nats_server.url, "test") as bus:
        with pytest.raises(BusError, match="invalid"):
            await bus.send(subject, b"")


@pytest.mark.anyio
async def test_no_text_can_break_out_of_a_header(nats_server):
    async with connect(nats_server.url, "test") as bus:
        requests = await bus.client.subscribe("echo")
        await bus.send("echo", b"", {"Name": "a\r\nOther: b"})

        assert list((await requests.next_msg(30)).headers) == ["Name"]


@pytest.mark.anyio
async def test_only_a_request_that_gets_no_answer_times_out(nats_server, monkeypatch):
    async with connect(nats_server.url, "test") as bus:
        requests = await bus.client.subscribe("slow")
        monkeypatch.setattr(connection, "REQUEST_SECONDS", 3600)
        patient = await bus.send("slow", b"")
        monkeypatch.setattr(connection, "REQUEST_SECONDS", 0)
        unanswered = await bus.send("slow", b"")

        with pytest.raises(BusError, match="no answer in time"):
            await unanswered.reply()

        await (await requests.next_msg(30)).respond(b"heard")
        assert (await patient.reply()).data == b"heard"
