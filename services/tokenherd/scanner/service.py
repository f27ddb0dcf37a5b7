"""The scanner's tasks. It reads the local cluster, and writes only to the audit stream."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import NoReturn, get_args

import anyio
import structlog
from msgspec.structs import replace
from opentelemetry.trace import SpanKind, Tracer
from prometheus_client.core import Metric

from tokenherd.bus.audit_log.publish import send_event
from tokenherd.bus.audit_log.replay import replay
from tokenherd.bus.connection import AT_ONCE, Bus, all_stored
from tokenherd.bus.reconnect import stay_connected
from tokenherd.concurrency import in_batches
from tokenherd.diagnose.signature import KeySet
from tokenherd.diagnose.validity import expired
from tokenherd.inventory.findings import Gap
from tokenherd.inventory.report import State
from tokenherd.inventory.verdict import Evidence, judge
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.model.events.filter import EventFilter
from tokenherd.model.events.text import narrate
from tokenherd.model.events.types import Event, EventData, event_type, parse_event
from tokenherd.model.refs import LOCAL
from tokenherd.model.settings import Settings
from tokenherd.model.text.times import rfc3339
from tokenherd.scanner.events import EventLimit, data_of, events_due, expiring_from, is_expiring
from tokenherd.scanner.held import HeldToken, HeldTokens
from tokenherd.scanner.watches import Watch
from tokenherd.search.judging import gather, read_key_set
from tokenherd.search.objects import HOLDERS
from tokenherd.search.target import Target
from tokenherd.telemetry import metrics
from tokenherd.telemetry.health import Health
from tokenherd.telemetry.heartbeat import Heartbeat, silences
from tokenherd.telemetry.traces import current_traceparent

_PAUSE = 0.2  # Between two rounds, so that a stream of changes is judged in batches.
_RETRY_SECONDS = 5
_POLL_SECONDS = 60  # For what is not watched: the signing keys, pods and nodes.

log = structlog.get_logger(service="scanner")


async def scan_for_ever(
    config: ConnectionConfig, notice: float, settings: Settings, health: Health, tracer: Tracer
) -> None:
    target = Target(LOCAL, config, user_agent="tokenherd-scanner")
    async with target.transport as transport:
        transport.count = metrics.api_call_counter("home")

        async def work(bus: Bus) -> None:
            await _Scanner(target, bus, settings.name, notice, health, tracer).run()

        with metrics.at_each_scrape(silences):
            await stay_connected("scanner", settings, health, work)


class _Scanner:
    """It lasts as long as one connection to NATS."""

    def __init__(
        self, target: Target, bus: Bus, name: str, notice: float, health: Health, tracer: Tracer
    ) -> None:
        self._target, self._bus, self._name, self._notice, self._tracer = target, bus, name, notice, tracer
        self._held, self._limit, self._changed = HeldTokens(), EventLimit(), anyio.Event()
        self._watches = [
            Watch(target.transport, kind, self._held, health, lambda: self._changed.set())
            for kind in (*HOLDERS, "ServiceAccount")
        ]
        self._readable = health.dependency("scanner", "what tokens depend on")
        self._keys: KeySet | None = None
        self._keys_due = 0.0
        self._in_stream: set[str] = set()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for watch in self._watches:
                tasks.start_soon(watch.run)
            for watch in self._watches:
                await watch.listed.wait()
            await self._read_published()
            while not await self._round():
                await anyio.sleep(_RETRY_SECONDS)
            self._in_stream.clear()
            with metrics.at_each_scrape(self._metrics):
                log.info("watching", tokens=len(self._held.tokens))
                await self._keep_judging()

    async def _read_published(self) -> None:
        """So that a restart does not repeat what the stream still has."""
        holders = self._held.holder_uids()

        def note(body: bytes) -> None:
            if (event := parse_event(body)) and event.data.owner.uid in holders:
                self._in_stream.add(event.id)

        for kind in HOLDERS:
            await replay(self._bus, EventFilter(types=("token",), kind=kind).subject, 1, note)

    async def _keep_judging(self) -> NoReturn:
        with Heartbeat("the judging of tokens") as heartbeat:
            while True:
                heartbeat.beat()
                self._changed = anyio.Event()
                if not await self._round():
                    await anyio.sleep(_RETRY_SECONDS)
                    continue
                await anyio.sleep(_PAUSE)
                next_due = min((self._keys_due, *(held.due for held in self._held.tokens.values())))
                with anyio.move_on_after(next_due - self._target.now()):
                    await self._changed.wait()

    async def _round(self) -> bool:
        """Judges the tokens that are due, on live reads. False if the keys could not be read."""
        now, gaps = self._target.now(), list[Gap]()
        if now < self._keys_due and all(held.due > now for held in self._held.tokens.values()):
            return True
        # Before the keys are read, since a token that is newer than they are could look foreign.
        candidates = list(self._held.tokens.values())
        keys = await read_key_set(self._target, gaps)
        if keys:
            if self._keys and keys.ids != self._keys.ids:
                self._held.all_changed()
            self._keys, self._keys_due = keys, now + _POLL_SECONDS
            await self._judge([held for held in candidates if held.due <= now], keys, gaps)
        if gaps:
            self._readable.down(str(gaps[0]))
        else:
            self._readable.up()
        return keys is not None

    async def _judge(self, due: list[HeldToken], keys: KeySet, gaps: list[Gap]) -> None:
        for held in due:
            held.due = math.inf  # A change during the reads sets it back.
            held.found.locations = [each for copy in held.copies.values() for each in copy.locations]
        evidence = await gather(self._target, keys, [held.found for held in due], gaps)
        events = [event for held in due for event in self._update(held, evidence[held.found])]
        for batch in in_batches(events, AT_ONCE):
            await all_stored([await send_event(self._bus, event, LOCAL) for event in batch])
        for event in events:
            metrics.AUDIT_EVENTS.labels(event.what).inc()
            say = log.info if event.what == "token.discovered" else log.warning
            say(event.what, owner=event.data.owner.short, reason=event.data.reason, message=narrate(event))

    def _update(self, held: HeldToken, evidence: Evidence) -> Iterator[Event]:
        """Records the token's state, and yields the events that its holders have not had yet."""
        token, claims, now = judge(held.found, [evidence]), held.found.claims, evidence.now
        if held.was_alive and evidence.signed is False and not expired(claims, now):
            message = "The key that signed it is retired."
            token = replace(token, state="dead", reason="OtherCluster", message=message, cluster=LOCAL)
        is_unread = token.state == "unknown" and evidence.signed
        held.due = min(held.due, now + _RETRY_SECONDS if is_unread else self._next_look(held, now))
        if is_unread and held.judged:
            return
        held.judged, held.was_alive = token, held.was_alive or token.state == "alive"
        secret, expiring = evidence.objects.bound_to, is_expiring(token, claims, self._notice, now)
        wanted = list(
            events_due(token, expiring=expiring, invalid_since=secret.invalid_since if secret else "")
        )
        for owner, copy in list(held.copies.items()):
            by_id = {due.id(self._name, owner, held.found.digest): due for due in wanted}
            copy.published = by_id.keys() & copy.published | self._in_stream.intersection(by_id)
            for event_id, due in by_id.items():
                if event_id in copy.published:
                    continue
                if self._limit.allows(owner.namespace, due.what, now):
                    copy.published.add(event_id)
                    yield self._event(event_id, due.what, data_of(due, token, owner, copy.locations))
                else:
                    metrics.RATE_LIMITED.inc()
                    held.due = min(held.due, self._limit.ends_at)
            if copy.gone and held.due:  # Unless it went during the reads.
                self._held.forget(held, owner)

    def _event(self, event_id: str, what: str, data: EventData) -> Event:
        with self._tracer.start_as_current_span(f"audit {what}", kind=SpanKind.PRODUCER):
            return Event(
                id=event_id,
                source=f"/tokenherd/{self._name}",
                type=event_type(what),
                time=rfc3339(time.time(), "milliseconds"),
                traceparent=current_traceparent(),
                data=data,
            )

    def _next_look(self, held: HeldToken, now: float) -> float:
        """When its state can change with no event from a watch."""
        claims = held.found.claims
        is_polled = (
            claims.bound_to and claims.bound_to.kind != "Secret" and now < (claims.expires or math.inf)
        )
        times = (claims.not_before, expiring_from(claims, self._notice), claims.expires)
        later = (each for each in (*times, is_polled and now + _POLL_SECONDS) if each and each > now)
        return min(later, default=math.inf)

    def _metrics(self) -> Iterator[Metric]:
        now, states, expiring = self._target.now(), Counter[str](dict.fromkeys(get_args(State), 0)), 0
        for held in self._held.tokens.values():
            if held.judged:
                states[held.judged.state] += 1
                expiring += is_expiring(held.judged, held.found.claims, self._notice, now)
        yield metrics.gauge("tokenherd_held_tokens", "Tokens in Secrets and ConfigMaps.", "state", states)
        about = "Held tokens that are about to expire."
        yield metrics.gauge("tokenherd_held_tokens_expiring", about, "", {(): expiring})
        about = "Secrets and ConfigMaps that were not searched whole, because of a limit."
        yield metrics.gauge("tokenherd_scanner_skipped_objects", about, "", {(): len(self._held.skipped)})
