"""One connection to NATS, and the JetStream requests that everything else is built on.

The client's own reconnection is off. It would hold a publish that had timed out and send it later, when the
claim behind it may have lapsed. A service instead starts a new session, which also finds a bus that came
back empty.
"""

import random
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NoReturn, TypeVar
from urllib.parse import urlsplit

import anyio
import msgspec
import nats.errors
from msgspec import Struct

from tokenherd.bus.client import LOST, TIMED_OUT, Reply, RequestingClient
from tokenherd.bus.credentials import connect_options
from tokenherd.model.errors import TokenherdError

T = TypeVar("T", bound="Answer")

AT_ONCE = 256  # Requests to send before waiting for their replies.
_HEADER_ROOM = 4096
_SILENCES = {
    "503": "nothing answered: JetStream is off (nats-server --jetstream), or a stream is gone",
    TIMED_OUT: "no answer in time",
    LOST: "the connection was lost",
}
_SCHEMES = ("nats", "tls", "ws", "wss")


class BusError(TokenherdError):
    """NATS did not answer, or a stream is missing. A new session may mend it."""


class Refused(BusError):
    def __init__(self, code: int, description: str) -> None:
        super().__init__(f"JetStream refused: {description}")
        self.code = code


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

    def __init__(self, replied: Awaitable[Reply]) -> None:
        self._replied = replied

    async def reply(self) -> Reply:
        reply = await self._replied
        if reply.status in _SILENCES:
            raise BusError(_SILENCES[reply.status])
        return reply

    async def answer(self, kind: type[T]) -> T:
        reply = await self.reply()
        try:
            answer = msgspec.json.decode(reply.data, type=kind)
        except ValueError:
            raise BusError("something other than JetStream answered a request") from None
        if answer.error:
            raise Refused(answer.error.err_code, answer.error.description)
        return answer


async def all_stored(publishes: Iterable[Sent]) -> list[int]:
    """Waits for each, and returns their sequences."""
    return [(await sent.answer(Ack)).seq for sent in publishes]


class Bus:
    def __init__(self, client: RequestingClient, lost: anyio.Event) -> None:
        self.client = client
        self.read_directly: dict[str, bool] = {}  # By stream: a direct get is served, and never stale.
        self._lost = lost

    @property
    def room(self) -> int:
        """The largest body that can be published."""
        return self.client.max_payload - _HEADER_ROOM

    async def send(self, subject: str, body: bytes, headers: dict[str, str] | None = None) -> Sent:
        """Requests that are sent together cost far less than each after the answer to the last."""
        if len(body) > self.room:
            raise TooLarge(f"{len(body)} bytes for {subject} are over NATS's max_payload")
        try:
            return Sent(await self.client.send(subject, body, headers))
        except Exception:
            with failures_as_bus_errors():
                raise

    async def publish(self, subject: str, body: bytes, headers: dict[str, str] | None = None) -> Ack:
        return await (await self.send(subject, body, headers)).answer(Ack)

    async def api(self, operation: str, body: Mapping[str, Any] | None, answer: type[T]) -> T:
        sent = await self.send(f"$JS.API.{operation}", msgspec.json.encode(body) if body else b"")
        return await sent.answer(answer)

    async def raise_when_lost(self) -> NoReturn:
        await self._lost.wait()
        raise BusError("the connection was lost")


@contextmanager
def failures_as_bus_errors() -> Iterator[None]:
    try:
        yield
    except (nats.errors.Error, OSError) as error:
        raise BusError(_why(error)) from None
    except RuntimeError as error:  # From uvloop, for a write to a socket that has just closed.
        raise BusError("the connection was lost") from error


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
    lost = anyio.Event()
    client = await _first_to_answer(servers_in(url), name, lost)
    try:
        yield Bus(client, lost)
    finally:
        await _close(client)


async def _first_to_answer(servers: list[str], name: str, lost: anyio.Event) -> RequestingClient:
    troubles = []
    for server in random.sample(servers, len(servers)):
        try:
            return await _dial(server, name, lost)
        except BusError as error:
            troubles.append(str(error))
    raise BusError("; ".join(sorted(set(troubles))))


async def _dial(server: str, name: str, lost: anyio.Event) -> RequestingClient:
    client, causes = RequestingClient(), []

    async def on_error(error: Exception) -> None:
        causes.append(error)

    try:
        with failures_as_bus_errors():
            await client.connect(
                server,
                name=name,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=10,
                **connect_options(server),
                error_cb=on_error,
            )
    except BaseException as error:
        await _close(client)
        if isinstance(error, BusError) and causes:
            if isinstance(causes[-1], ConnectionResetError):  # It can overtake the server's own words.
                raise BusError("the server hung up, as it does when it refuses a login") from None
            raise BusError(_why(causes[-1])) from None
        raise
    client.on_closed = lost.set
    return client


async def _close(client: RequestingClient) -> None:
    with anyio.move_on_after(0.5, shield=True), suppress(nats.errors.Error, OSError):
        await client.close()


def _why(error: Exception) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error).removeprefix("nats: ").strip("'") or type(error).__name__
