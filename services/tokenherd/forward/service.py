"""Sends each chosen event until it is taken, and only then the next."""

import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial

import anyio
import structlog
import typer
from prometheus_client import Counter
from prometheus_client.core import Metric

from tokenherd.bus.audit_log.replay import Start
from tokenherd.bus.audit_log.subscribe import LONGEST_RETRY_SECONDS, Gap, Subscriber
from tokenherd.bus.connection import without_credentials
from tokenherd.forward.endpoint import Endpoint, NotDelivered
from tokenherd.forward.formats import FORMATS, Message
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.filter import EventFilter
from tokenherd.model.events.types import parse_event
from tokenherd.telemetry import metrics
from tokenherd.telemetry.health import Health

FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_AFTER = 600

SENT = Counter("tokenherd_forward_sent", "Events that were delivered.")
FAILURES = Counter("tokenherd_forward_failures", "Attempts to deliver an event that failed.")
GAPS = Counter("tokenherd_forward_gaps", "Times that events left the stream before they were sent.")

log = structlog.get_logger(service="forward")


@dataclass(frozen=True, kw_only=True)
class Route:
    durable: str
    start: Start
    selection: EventFilter
    format: str
    endpoint: Endpoint | None  # None: standard output.


async def forward(route: Route, nats_url: str, health: Health) -> None:
    if route.endpoint is None:
        return await _Forwarder(route, nats_url, health, _print).run()
    async with route.endpoint.session() as session:
        await _Forwarder(route, nats_url, health, partial(route.endpoint.post, session)).run()


async def _print(message: Message) -> None:
    """In a thread, so that the lag is still reported while a pipe is full."""
    try:
        await anyio.to_thread.run_sync(typer.echo, message.body)
    except OSError as error:
        raise TokenherdError(f"cannot write to standard output: {error.strerror}") from None


class _Forwarder:
    def __init__(
        self, route: Route, nats_url: str, health: Health, send: Callable[[Message], Awaitable[None]]
    ) -> None:
        self._route, self._nats_url, self._send = route, nats_url, send
        self._nats = health.dependency("forward", f"NATS at {without_credentials(nats_url)}")
        destination = route.endpoint.name if route.endpoint else "standard output"
        self._destination = health.dependency("forward", destination, essential=False)
        self._subscriber = Subscriber(
            route.start, f"forward-{route.durable}", self._handle, _on_gap, self._on_connection, in_order=True
        )

    async def run(self) -> None:
        with metrics.at_each_scrape(self._metrics):
            await self._subscriber.run(self._nats_url)

    def _on_connection(self, error: str | None) -> None:
        if error:
            self._nats.down(error)
            return
        self._nats.up()
        log.info("forwarding", durable=self._route.durable, to=self._destination.name)

    async def _handle(self, published: bytes) -> bool:
        event = parse_event(published)
        if event is None:
            log.warning("skipped a message in the audit stream that is no audit event")
        elif self._route.selection.matches(event):
            await self._deliver(FORMATS[self._route.format](event, published), event.id)
        return True

    async def _deliver(self, message: Message, event_id: str) -> None:
        backoff = FIRST_RETRY_SECONDS
        while True:
            try:
                await self._send(message)
            except NotDelivered as failure:
                FAILURES.inc()
                self._destination.down(f"{failure}, for the event {event_id}")
                await anyio.sleep(max(backoff, min(failure.retry_after, LONGEST_RETRY_AFTER)))
                backoff = min(2 * backoff, LONGEST_RETRY_SECONDS)
            else:
                SENT.inc()
                return self._destination.up()

    def _metrics(self) -> Iterator[Metric]:
        lag, durable = self._subscriber.lag, self._route.durable
        about = "Events in the stream that are yet to be sent or passed over."
        yield metrics.gauge("tokenherd_forward_lag_events", about, "durable", {durable: lag.events})
        seconds = max(time.time() - lag.since.timestamp(), 0) if lag.since else 0
        about = "How long ago the event that is being sent was stored."
        yield metrics.gauge("tokenherd_forward_lag_seconds", about, "durable", {durable: seconds})


async def _on_gap(gap: Gap) -> None:
    GAPS.inc()
    log.error("some events cannot be forwarded", why=str(gap))
