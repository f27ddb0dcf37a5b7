"""A proxy between the services and the real API server, in which faults lie in wait for a request."""

import asyncio
import ssl
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from anyio.from_thread import start_blocking_portal
from yarl import URL

from tests.chaos.network import Link
from tests.support.proxies import https_server
from tokenherd.sandbox.certificates import Authority

_PASSED_ON = ("Authorization", "Accept", "Content-Type", "User-Agent")


def is_write(request):
    """Kubernetes Events are best effort, and access reviews store nothing."""
    return request.method != "GET" and "/events" not in request.path and not request.path.endswith("reviews")


@dataclass(eq=False)
class Trap:
    choose: Callable
    applied: bool = False  # Whether the API server gets the request before the trap is sprung.
    answer: int | str = "hold"  # A status, "drop" for a closed connection, or "hold" until released.
    on_sprung: Callable = lambda _request: None
    sprung: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    answered: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False)
class Watch:
    path: str
    upstream: aiohttp.ClientResponse
    request: web.BaseRequest
    silent: bool = False


class Gateway:
    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._traps = []
        self._lock = threading.Lock()
        self._expired = set()
        self.delay_of = lambda _request: 0
        self.watches = set()
        self.seen = Counter()
        self.links = defaultdict(Link)  # By Authorization header. All clients must have one address for it.
        self.is_stale = False  # While it is, watches fall behind, as with a lagging watch cache.

    def lay(self, trap):
        with self._lock:
            self._traps.append(trap)
        return trap

    def withdraw(self, trap):
        """False if a request has already run into it."""
        with self._lock, suppress(ValueError):
            self._traps.remove(trap)
            return True
        return False

    def cut_watches(self):
        """Ends each watch in good order, so that its client resumes from the version that it has."""
        for watch in list(self.watches):
            self._loop.call_soon_threadsafe(watch.upstream.close)

    def drop(self, watch):
        """Cuts its connection."""
        self._loop.call_soon_threadsafe(_hang_up, watch.request)

    def expire(self, watch):
        """Cuts its connection and answers the next watch of that kind with 410, so that its client lists."""
        self._expired.add(watch.path)
        self.drop(watch)

    @asynccontextmanager
    async def serving(self):
        authority, self._loop = Authority(), asyncio.get_running_loop()
        connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cadata=self._sandbox.ca_pem))
        async with (
            aiohttp.ClientSession(connector=connector) as self._session,
            https_server(self._handle, authority) as self.url,
        ):
            self.ca_pem = authority.pem
            yield self

    async def _handle(self, request):
        try:
            body = await request.read()
            if "watch" in request.query:
                return await self._stream(request)
            await asyncio.sleep(self.delay_of(request))
            with self._lock:
                if trap := next((trap for trap in self._traps if trap.choose(request)), None):
                    self._traps.remove(trap)
            if trap is None:
                return await asyncio.shield(self._forward_or_hang_up(request, body))
            return await asyncio.shield(self._spring(trap, request, body))
        except (aiohttp.ClientError, OSError):
            return _hang_up(request)

    async def _spring(self, trap, request, body):
        try:
            try:
                answer = await self._forward(request, body) if trap.applied else None
            finally:
                trap.on_sprung(request)
                trap.sprung.set()
            if trap.answer == "hold":
                while not trap.released.is_set():
                    await asyncio.sleep(0.01)
                return answer or await self._forward(request, body)
        except (aiohttp.ClientError, OSError):
            return _hang_up(request)
        finally:
            trap.answered.set()
        if trap.answer == "drop":
            return _hang_up(request)
        return web.Response(status=trap.answer, headers={"Retry-After": "1"})

    def _send(self, request, body=None):
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        url = URL(self._sandbox.server + request.raw_path, encoded=True)
        return self._session.request(request.method, url, data=body or None, headers=headers)

    async def _forward(self, request, body):
        await self._crossing(request, "there")
        async with self._send(request, body) as answer:
            response = web.Response(status=answer.status, body=await answer.read())
        await self._crossing(request, "back")
        return response

    async def _forward_or_hang_up(self, request, body):
        with suppress(aiohttp.ClientError, OSError):
            return await self._forward(request, body)
        return _hang_up(request)

    def _crossing(self, request, direction):
        return self.links[request.headers.get("Authorization")].crossing(direction)

    async def _stream(self, request):
        await self._crossing(request, "there")
        if request.path in self._expired:
            self._expired.remove(request.path)
            return web.Response(status=410)
        async with self._send(request) as answer:
            response, watch = web.StreamResponse(status=answer.status), Watch(request.path, answer, request)
            await response.prepare(request)
            self.watches.add(watch)
            try:
                with suppress(aiohttp.ClientError):
                    async for chunk in answer.content.iter_any():
                        self.seen["expired watches"] += b'{"type":"ERROR"' in chunk and b"410" in chunk
                        await self._crossing(request, "back")
                        while self.is_stale:
                            await asyncio.sleep(0.05)
                        if not watch.silent:
                            await response.write(chunk)
            finally:
                self.watches.discard(watch)
            if watch.silent:
                await asyncio.Event().wait()  # Until the client gives up, which cancels this.
            return response


def _hang_up(request):
    if request.transport:
        request.transport.abort()
    return web.Response(status=502)


@contextmanager
def gateway_to(sandbox):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Gateway(sandbox).serving()) as gateway,
    ):
        yield gateway
