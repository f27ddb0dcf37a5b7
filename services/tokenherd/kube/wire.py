"""One HTTP exchange, on aiohttp's connections and parser but without its session.

A session builds each request from nothing, which is slow, and sends a PUT or DELETE again if the
connection is cut. Here all that requests share is built once, and only a GET is ever repeated.
"""

import asyncio
import ssl
from collections.abc import Awaitable, Iterable, Sequence
from functools import lru_cache
from weakref import WeakSet

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import RawResponseMessage
from yarl import URL

_READ_BUFFER_BYTES = 2**21
_NO_TIMEOUT = aiohttp.ClientTimeout()  # One deadline of the caller's covers all attempts.


class Response:
    """It holds its connection until it is read to the end, or closed."""

    def __init__(
        self, connection: Connection, head: RawResponseMessage, content: aiohttp.StreamReader
    ) -> None:
        self.status, self.headers, self._content = head.code, head.headers, content
        self.close = connection.close
        self._connection = connection

    async def read(self) -> bytes:
        try:
            if self._content.is_eof():  # A small body comes with its head.
                return self._content.read_nowait()
            return await _unless_closed(self._content.read())
        finally:
            self._connection.release()  # That closes it, if some of the body is still to come.

    async def read_some(self) -> bytes:
        """Empty at the end."""
        return await _unless_closed(self._content.readany())


async def _unless_closed(reading: Awaitable[bytes]) -> bytes:
    try:
        return await reading
    except RuntimeError:  # The connection was closed between two reads.
        raise aiohttp.ServerDisconnectedError from None


class Wire:
    """The way to one server, with one set of credentials."""

    def __init__(
        self,
        connector: aiohttp.TCPConnector,
        server: URL,
        headers: Sequence[tuple[str, str]],
        *,
        tls: ssl.SSLContext,
        tls_server_name: str,
        proxy: URL | None,
    ) -> None:
        self._connector = connector
        self._route = aiohttp.ClientRequest(
            "GET",
            server,
            headers=headers,
            skip_auto_headers=("Accept",),
            loop=asyncio.get_running_loop(),
            ssl=tls,
            server_hostname=tls_server_name or None,
            proxy=proxy,
        )
        # A proxy that does not tunnel needs the whole URL.
        self._prefix = (str(server) if proxy and server.scheme == "http" else server.raw_path).rstrip("/")
        self._shared_headers = ""
        self._with_a_parser: WeakSet[ResponseHandler] = WeakSet()

    async def send(self, method: str, target: str, headers: dict[str, str], body: bytes | None) -> Response:
        """`target` is a percent-encoded path and query."""
        if not (target.isascii() and target.isprintable()) or " " in target:
            raise ValueError("the path is not percent-encoded")
        length = f"Content-Length: {len(body or b'')}\r\n" if body is not None or method != "GET" else ""
        head = f"{method} {self._prefix}{target} HTTP/1.1\r\n{_usual_lines(tuple(headers.items()))}{length}"
        if method == "GET":
            connection = await self._connect()
            try:
                return await self._exchange(connection, head, body)
            except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
                pass  # The server may have closed an idle connection just then.
        return await self._exchange(await self._connect(), head, body)

    async def _connect(self) -> Connection:
        return await self._connector.connect(self._route, [], _NO_TIMEOUT)

    async def _exchange(self, connection: Connection, head: str, body: bytes | None) -> Response:
        try:
            # Only now, since connecting adds the proxy's login where that belongs among them.
            self._shared_headers = self._shared_headers or _lines(self._route.headers.items())
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            if protocol not in self._with_a_parser:
                protocol.set_response_params(read_until_eof=True, read_bufsize=_READ_BUFFER_BYTES)
                self._with_a_parser.add(protocol)
            transport.write(f"{head}{self._shared_headers}\r\n".encode() + (body or b""))
            answer = await protocol.read()
            while answer[0].code < 200:
                answer = await protocol.read()
        except BaseException as error:
            connection.close()
            if isinstance(error, aiohttp.EofStream):
                raise aiohttp.ServerDisconnectedError from None
            raise
        return Response(connection, *answer)


def _lines(headers: Iterable[tuple[str, str]]) -> str:
    lines = [f"{name}: {value}" for name, value in headers]
    if not all(map(str.isprintable, lines)):
        raise ValueError("a header holds a control character")
    return "".join(f"{line}\r\n" for line in lines)


_usual_lines = lru_cache(maxsize=8)(_lines)
