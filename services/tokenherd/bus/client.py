"""nats-py's client, with a cheaper way to make requests. A pass makes dozens, so their cost is its speed."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NamedTuple

from nats.aio.client import Client
from nats.errors import BadHeaderError, BadSubjectError, ConnectionClosedError

from tokenherd.alarms import Alarms, Ring

REQUEST_SECONDS = 5
TIMED_OUT, LOST = "timed out", "lost"


class Reply(NamedTuple):
    data: bytes
    status: str = ""  # The server's code, such as 404, or one of ours.
    headers: bytes = b""


class RequestingClient(Client):
    on_closed: Callable[[], None] | None = None

    def __init__(self) -> None:
        super().__init__()
        self._reply_prefix = b""
        self._numbers = count()
        self._awaited: dict[bytes, tuple[asyncio.Future[Reply], Ring]] = {}
        self._alarms = Alarms()

    async def send(self, subject: str, body: bytes, headers: dict[str, str] | None) -> asyncio.Future[Reply]:
        """The future always gets a result, so it is safe to abandon."""
        if not self._reply_prefix:
            self._reply_prefix = f"{self.new_inbox()}.".encode()
            await self.subscribe(f"{self._reply_prefix.decode()}*")
        if not self.is_connected:
            raise ConnectionClosedError
        inbox, loop = b"%b%d" % (self._reply_prefix, next(self._numbers)), asyncio.get_running_loop()
        frame = _frame(subject, inbox, body, headers)
        answered: asyncio.Future[Reply] = loop.create_future()
        time_out = partial(self._time_out, inbox)
        self._awaited[inbox] = answered, time_out
        self._alarms.set(time_out, loop.time() + REQUEST_SECONDS)
        await self._send_command(frame)
        if self._flush_queue and self._flush_queue.empty():
            await self._flush_pending()
        return answered

    def _time_out(self, inbox: bytes) -> None:
        self._resolve(inbox, Reply(b"", TIMED_OUT))

    def _resolve(self, inbox: bytes, reply: Reply) -> None:
        if awaited := self._awaited.pop(inbox, None):
            answered, time_out = awaited
            self._alarms.cancel(time_out)
            if not answered.done():
                answered.set_result(reply)

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        """A reply goes straight to its future, past the subscription's queue and the parsing of headers."""
        if not (self._reply_prefix and subject.startswith(self._reply_prefix)):
            return await super()._process_msg(sid, subject, reply, data, headers)
        # A direct get's reply keeps the status line of the stored message, which its publisher chose.
        has_status = headers and headers.startswith(b"NATS/1.0 ") and b"\r\nNats-Sequence: " not in headers
        status = headers[9:12].decode("latin-1") if has_status else ""
        return self._resolve(bytes(subject), Reply(data, status, headers or b""))

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        """The client flushes as it closes. On a dead socket that raises, and skips the rest of its work."""
        try:
            await super()._close(status, do_cbs)
        except (OSError, RuntimeError):
            self._pending, self._pending_data_size, self._status = [], 0, Client.DISCONNECTED
            with suppress(OSError, RuntimeError):
                await super()._close(status, do_cbs)
        for inbox in list(self._awaited):
            self._resolve(inbox, Reply(b"", LOST))
        if self.on_closed:
            self.on_closed()


def _frame(subject: str, inbox: bytes, body: bytes, headers: dict[str, str] | None) -> bytes:
    if not subject or " " in subject or not subject.isprintable():
        raise BadSubjectError
    if not headers:
        return b"PUB %b %b %d\r\n%b\r\n" % (subject.encode(), inbox, len(body), body)
    head = "NATS/1.0\r\n"
    for name, value in headers.items():
        if not value.isprintable():
            raise BadHeaderError(name)
        head += f"{name}: {value}\r\n"
    block = f"{head}\r\n".encode()
    sizes = len(block), len(block) + len(body)
    return b"HPUB %b %b %d %d\r\n%b%b\r\n" % (subject.encode(), inbox, *sizes, block, body)
