"""The services' loop logs real errors, and not uvloop's false alarm."""

import asyncio
import select
import socket

import pytest
import uvloop
from yarl import URL

from tokenherd.cli.services.process import new_event_loop
from tokenherd.kube.auth.tls import client_context


async def cancel_a_connect_as_its_handshake_ends(sandbox):
    server = URL(sandbox.server)
    with socket.create_connection((server.host, server.port)) as sock:
        connecting = asyncio.create_task(
            asyncio.get_running_loop().create_connection(
                asyncio.Protocol, sock=sock, ssl=client_context(sandbox.ca_pem), server_hostname=server.host
            )
        )
        await asyncio.sleep(0)  # The task starts.
        await asyncio.sleep(0)  # Its hello is sent.
        # The loop is held, as a busy one would be, so it meets the answer and the cancellation in one turn.
        assert select.select([sock], [], [], 30)[0]
        connecting.cancel()
        await asyncio.wait([connecting])
    assert connecting.cancelled()


@pytest.mark.parametrize(("loop", "alarms"), [(uvloop.new_event_loop, 1), (new_event_loop, 0)])
def test_a_cancelled_connect_is_no_error(sandbox, caplog, loop, alarms):
    with asyncio.Runner(loop_factory=loop) as runner:
        runner.run(cancel_a_connect_as_its_handshake_ends(sandbox))

    assert len(caplog.records) == alarms


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ("Fatal error on SSL protocol", RuntimeError("something else")),
        ("Task exception was never retrieved", RuntimeError("the handler is closed")),
        ("Unclosed connection", None),
    ],
)
def test_other_errors_are_logged(caplog, message, error):
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.get_loop().call_exception_handler({"message": message, "exception": error})

    assert caplog.messages == [message]
