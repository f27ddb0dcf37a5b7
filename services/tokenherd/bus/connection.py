"""One connection to NATS, and the JetStream requests that everything else is built on.

The client's own reconnection is off. It would hold a publish that had timed out and send it later, when the
lease behind it may have expired. A service instead connects afresh, which also finds a bus that came
back empty.
"""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from typing import Any, NoReturn, TypeVar
from urllib.parse import urlsplit
from weakref import WeakSet

import anyio
import msgspec
import nats.errors
from msgspec import Struct
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.errors import APIError

from tokenherd.bus.auth import connect_options
from tokenherd.model.errors import TokenherdError

T = TypeVar("T", bound="Answer")

REQUEST_SECONDS = 5
# In a cluster, a new consumer's server can be unknown to ours for a moment. A pull then finds no responders.
NEW_CONSUMER_WAITS = (0.02, 0.1, 0.4, 1)
AT_ONCE = 256  # Requests to send before waiting for their replies.
_HEADER_ROOM = 4096
_SCHEMES = ("nats", "tls", "ws", "wss")
_STORE_FULL = (10002, 10023, 10028, 10047, 10077)
_LOST = "the connection was lost"
_NO_RESPONDERS = "nothing answered: JetStream is off (nats-server --jetstream), or a stream is gone"


class BusError(TokenherdError):
    """NATS did not answer, or a stream is missing. Connecting again may fix it."""


class NoResponders(BusError):
    """Nothing subscribes to the subject of a request."""


class Refused(BusError):
    def __init__(self, code: int, description: str) -> None:
        super().__init__(f"JetStream refused: {description}")
        self.code = code


class StoreFull(Refused):
    """JetStream has no room. Connecting again would not help."""


def _refusal(code: int, description: str) -> Refused:
    return (StoreFull if code in _STORE_FULL else Refused)(code, description)


class TooLarge(TokenherdError):
    """Sending it would make the server close the connection."""


class _Refusal(Struct):
    err_code: int = 0
    description: str = ""


class Answer(Struct, kw_only=True):
    error: _Refusal | None = None


class Ack(Answer):
    seq: int = 0
    duplicate: bool = False


class Sent:
    """A request whose reply may be waited for later, or never."""

    def __init__(self, replied: Awaitable[Msg | BusError]) -> None:
        self._replied = replied

    async def reply(self) -> Msg:
        reply = await self._replied
        if isinstance(reply, BusError):
            raise reply
        if status_of(reply) == "503":
            raise NoResponders(_NO_RESPONDERS)
        return reply

    async def answer(self, kind: type[T]) -> T:
        reply = await self.reply()
        try:
            answer = msgspec.json.decode(reply.data, type=kind)
        except ValueError:
            raise BusError("something other than JetStream answered a request") from None
        if answer.error:
            raise _refusal(answer.error.err_code, answer.error.description)
        return answer


def status_of(reply: Msg) -> str:
    """The server's code. A direct get's reply keeps the stored message's, which its publisher chose."""
    headers = reply.headers or {}
    return "" if "Nats-Sequence" in headers else headers.get("Status", "")


async def all_stored(publishes: Iterable[Sent]) -> list[int]:
    """Waits for each, and returns their sequences."""
    return [(await sent.answer(Ack)).seq for sent in publishes]


class Bus:
    """nats-py's own `request` cannot send many requests and then wait for them all without a task each."""

    def __init__(self) -> None:
        self.client = Client()
        self.jetstream = self.client.jsm(timeout=REQUEST_SECONDS)
        self.read_directly: dict[str, bool] = {}  # By stream: a direct get is served, and never stale.
        self.last_full: tuple[float, StoreFull] | None = None
        self._lost = anyio.Event()
        self._inbox, self._numbers = "", count()
        self._awaited: dict[str, tuple[asyncio.Future[Msg | BusError], asyncio.TimerHandle]] = {}
        self._subscribers: WeakSet[asyncio.Task[Any]] = WeakSet()

    @property
    def room(self) -> int:
        """The largest body that can be published."""
        return self.client.max_payload - _HEADER_ROOM

    async def send(self, subject: str, body: bytes, headers: dict[str, str] | None = None) -> Sent:
        """Requests that are sent together cost far less than each after the answer to the last."""
        if len(body) > self.room:
            raise TooLarge(f"{len(body)} bytes for {subject} are over NATS's max_payload")
        with failures_as_bus_errors():
            if not self._inbox:
                self._inbox = self.client.new_inbox()
                await self.subscribe(f"{self._inbox}.*", lambda reply: self._resolve(reply.subject, reply))
            inbox, loop = f"{self._inbox}.{next(self._numbers)}", asyncio.get_running_loop()
            replied: asyncio.Future[Msg | BusError] = loop.create_future()
            self._awaited[inbox] = replied, loop.call_later(REQUEST_SECONDS, self._time_out, inbox)
            await self.client.publish(subject, body, inbox, headers)
        return Sent(replied)

    async def publish(self, subject: str, body: bytes, headers: dict[str, str] | None = None) -> Ack:
        return await (await self.send(subject, body, headers)).answer(Ack)

    async def notify(self, subject: str) -> None:
        """An empty message, for whoever listens just now."""
        with failures_as_bus_errors():
            await self.client.publish(subject)

    async def api(self, operation: str, body: Mapping[str, Any] | None, answer: type[T]) -> T:
        sent = await self.send(f"$JS.API.{operation}", msgspec.json.encode(body) if body else b"")
        return await sent.answer(answer)

    async def subscribe(self, subject: str, receive: Callable[[Msg], object]) -> Subscription:
        async def on_message(message: Msg) -> None:
            if task := asyncio.current_task():
                self._subscribers.add(task)
            receive(message)

        with failures_as_bus_errors():
            return await self.client.subscribe(subject, cb=on_message)

    def found_full(self, refusal: StoreFull) -> None:
        self.last_full = anyio.current_time(), refusal

    async def raise_when_lost(self) -> NoReturn:
        await self._lost.wait()
        raise BusError(_LOST)

    async def on_closed(self) -> None:
        self._lost.set()
        for inbox in list(self._awaited):
            self._resolve(inbox, BusError(_LOST))
        # nats-py flushes as it closes. On a dead socket that raises, and leaves its subscriptions running.
        for task in self._subscribers:
            task.cancel()

    async def close(self) -> None:
        with anyio.move_on_after(0.5, shield=True), suppress(BusError), failures_as_bus_errors():
            await self.client.close()
        await self.on_closed()

    def _time_out(self, inbox: str) -> None:
        self._resolve(inbox, BusError("no answer in time"))

    def _resolve(self, inbox: str, reply: Msg | BusError) -> None:
        if awaited := self._awaited.pop(inbox, None):
            replied, timer = awaited
            timer.cancel()
            if not replied.done():
                replied.set_result(reply)


def _is_news(record: logging.LogRecord) -> bool:
    """nats-py logs a traceback when it closes a dead socket. We report the lost connection ourselves."""
    return not (record.exc_info and isinstance(record.exc_info[1], OSError | RuntimeError))


logging.getLogger("nats.aio.client").addFilter(_is_news)


@contextmanager
def failures_as_bus_errors() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        if error.err_code is None:
            raise NoResponders(_NO_RESPONDERS) from None
        raise _refusal(error.err_code, error.description or "") from None
    except (nats.errors.Error, OSError) as error:
        raise BusError(_why(error)) from None
    except RuntimeError as error:  # From uvloop, for a write to a socket that has just closed.
        raise BusError(_LOST) from error


def servers_in(url: str) -> list[str]:
    servers = [part if "://" in part else f"nats://{part}" for part in map(str.strip, url.split(","))]
    for server in servers:
        try:
            parts = urlsplit(server)
            usable = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0
            # An unescaped password can pass for a host and a port, which are logged.
            usable = usable and server.count("@") == parts.netloc.count("@")
        except ValueError:
            usable = False
        if not usable:
            # The URL is not quoted, since it may hold a password.
            raise TokenherdError(
                "NATS_URL must be like nats://HOST:4222, or several such with commas between; "
                "a login in it must be percent-encoded"
            )
    return servers


def without_credentials(url: str) -> str:
    parts = map(urlsplit, servers_in(url))
    return ",".join(f"{part.scheme}://{part.netloc.rpartition('@')[2]}" for part in parts)


@asynccontextmanager
async def connect(url: str, name: str) -> AsyncIterator[Bus]:
    bus = await _first_to_answer(servers_in(url), name)
    try:
        yield bus
    finally:
        await bus.close()


async def _first_to_answer(servers: list[str], name: str) -> Bus:
    troubles = []
    for server in random.sample(servers, len(servers)):
        try:
            return await _dial(server, name)
        except BusError as error:
            troubles.append(str(error))
    raise BusError("; ".join(sorted(set(troubles))))


async def _dial(server: str, name: str) -> Bus:
    bus, causes = Bus(), []

    async def on_error(error: Exception) -> None:
        causes.append(error)

    try:
        with failures_as_bus_errors():
            await bus.client.connect(
                server,
                name=name,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=10,
                **connect_options(server),
                error_cb=on_error,
                closed_cb=bus.on_closed,
            )
    except BaseException as error:
        await bus.close()
        if isinstance(error, BusError) and causes:
            if isinstance(causes[-1], ConnectionResetError):  # It can overtake the server's own words.
                raise BusError("the server hung up, as it does when it refuses a login") from None
            raise BusError(_why(causes[-1])) from None
        raise
    return bus


def _why(error: Exception) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, nats.errors.ConnectionClosedError):
        return _LOST
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error).removeprefix("nats: ").strip("'") or type(error).__name__
