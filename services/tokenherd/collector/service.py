"""The server for an API server's audit webhook."""

import hmac
import sys
from pathlib import Path
from typing import NoReturn

import anyio
import structlog
from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace
from opentelemetry.trace import Tracer
from prometheus_client import Counter, Histogram

from tokenherd.bus.connection import Bus, BusError
from tokenherd.bus.reconnect import stay_connected
from tokenherd.collector.publisher import Publisher
from tokenherd.kube.auth.reloading_file import ReloadingFile
from tokenherd.kube.auth.server_tls import server_context
from tokenherd.model.settings import Settings
from tokenherd.telemetry.health import Health
from tokenherd.telemetry.http_server import serving
from tokenherd.usage.reading.log import RECURSION_LIMIT
from tokenherd.usage.reading.records import Records

MAX_BODY = 32 * 2**20
MAX_POSTS = 64  # Under way at once.
MAX_HELD = 128 * 2**20  # The bodies of all of them.
POST_SECONDS = 25  # The API server gives up after 30.

POSTS = Counter("tokenherd_collector_posts", "Posts to the audit webhook, by their answer.", ["code"])
EVENTS = Counter("tokenherd_collector_events", "The API server's audit events.", ["result"])
DROPPED = Counter(
    "tokenherd_collector_events_dropped", "Events about use that were over a namespace's limit."
)
DURATION = Histogram("tokenherd_collector_post_duration_seconds", "From a post to its answer.")
POSTS.labels(200)  # The alert needs the series before the first post.

log = structlog.get_logger()


class Options(Struct, frozen=True):
    address: tuple[str, int]
    certificate: Path
    key: Path
    token_file: Path
    cluster: str


async def collect(options: Options, settings: Settings, health: Health, tracer: Tracer) -> None:
    sys.setrecursionlimit(RECURSION_LIMIT)
    collector = _Collector(options, settings, health, tracer)
    app = web.Application()
    app.add_routes([web.post("/", collector.receive)])
    async with serving(app, *options.address, server_context(options.certificate, options.key)):
        # With no `listen` it does not report the work queue, which is the other services' to report.
        await stay_connected("collector", replace(settings, listen=None), health, collector.use)


class _Collector:
    def __init__(self, options: Options, settings: Settings, health: Health, tracer: Tracer) -> None:
        self._options, self._settings, self._tracer = options, settings, tracer
        self._token = ReloadingFile("the bearer token", _parse_token, options.token_file)
        self._streams = health.dependency("collector", "the usage streams")
        self._publisher: Publisher | None = None
        self._failed, self._failure = anyio.Event(), ""
        self._posts = self._held = 0

    async def use(self, bus: Bus) -> NoReturn:
        """Until a publish fails. Connecting again then makes any stream that was lost."""
        publisher = Publisher(bus, self._settings, self._options.cluster, self._tracer)
        try:
            await publisher.open()
            self._publisher, self._failed = publisher, anyio.Event()
            self._streams.up()
            log.info("collecting", cluster=self._options.cluster)
            await self._failed.wait()
            raise BusError(self._failure)
        finally:
            self._publisher, self._streams.trouble = None, "not open"

    async def receive(self, request: web.Request) -> web.Response:
        with DURATION.time():
            status, text = await self._answer(request)
        POSTS.labels(status).inc()
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
        return web.Response(status=status, text=f"{text}\n", headers=headers)

    async def _answer(self, request: web.Request) -> tuple[int, str]:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        is_right = hmac.compare_digest(token.encode(errors="replace"), self._token.current())
        if not (is_right and scheme.lower() == "bearer"):
            return 401, "the bearer token is missing or wrong"
        if self._posts >= MAX_POSTS:
            return 429, f"{MAX_POSTS} posts are under way"
        self._posts += 1
        try:
            with anyio.move_on_after(POST_SECONDS):
                records = Records()
                return await self._read(request, records) or await self._store(records)
            return 503, f"not stored within {POST_SECONDS} s"
        finally:
            self._posts -= 1

    async def _read(self, request: web.Request, records: Records) -> tuple[int, str] | None:
        """Returns a refusal, if there is one. The body is dropped before anything waits for NATS."""
        body = bytearray()
        try:
            async for piece in request.content.iter_any():
                body += piece
                self._held += len(piece)
                if max(len(body), request.content_length or 0) > MAX_BODY:
                    return 413, f"a post may have {MAX_BODY >> 20} MiB"
                if self._held > MAX_HELD:
                    return 429, f"posts of {MAX_HELD >> 20} MiB are under way"
        except (OSError, web.RequestPayloadError):
            return 400, "the body could not be read"
        finally:
            self._held -= len(body)
        return None if records.try_add_event_list(body) else (400, "the body is no EventList")

    async def _store(self, records: Records) -> tuple[int, str]:
        if (publisher := self._publisher) is None:
            return 503, "waiting for NATS"
        try:
            await publisher.publish(records.events)
        except BusError as error:
            if publisher is self._publisher:
                self._failure = str(error)
                self._failed.set()
            return 503, f"NATS did not store it: {error}"
        DROPPED.inc(publisher.events_dropped)
        publisher.events_dropped = 0
        EVENTS.labels("stored").inc(len(records.events))
        EVENTS.labels("skipped").inc(records.skipped)
        return 200, "stored"


def _parse_token(content: bytes) -> bytes:
    words = content.decode("utf-8-sig", errors="replace").split()
    if len(words) != 1 or not words[0].isascii():
        raise ValueError("must be one word of ASCII, such as the output of `openssl rand -hex 32`")
    return words[0].encode()
