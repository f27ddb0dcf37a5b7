"""Publishes audit events as a batch, then the events that they call for, then each token's last use.

Each step can be repeated, so whoever retries after a failure completes the rest.
"""

import time
from collections import Counter
from collections.abc import Sequence

import anyio
from opentelemetry.trace import Tracer

from tokenherd.bus import kv
from tokenherd.bus.audit_log.publish import send_event
from tokenherd.bus.audit_log.replay import read_extent, replay
from tokenherd.bus.connection import Bus, BusError, TooLarge, all_stored
from tokenherd.bus.streams import LAST_USE
from tokenherd.bus.usage_log import ensure_usage_streams, publish_batch, replay_batches, subject_of
from tokenherd.concurrency import for_each, in_batches
from tokenherd.model.events.subjects import escape
from tokenherd.model.settings import Settings
from tokenherd.telemetry.metrics import AUDIT_EVENTS
from tokenherd.telemetry.traces import current_traceparent
from tokenherd.usage.reading.event import AuditEvent
from tokenherd.usage.stream.batch import MAX_EVENTS, Batch, Period, Summed, batch_of
from tokenherd.usage.stream.events import IssuedTokens, event_of
from tokenherd.usage.stream.projection import OBSERVED, Notice, Observed, Seen, advance, sums_by_key

EVENTS_AN_HOUR = 2000  # For each namespace. A tenant can mint and use any number of tokens.

_TRIES = 8  # Another collector may write the same record.
_AT_ONCE = 64
_MAX_REMEMBERED = 50_000


def issues_on(cluster: str) -> str:
    return f"tokenherd.audit.token.issued.{escape(cluster)}.>"


class Publisher:
    """For one connection. All that it remembers is read again from NATS by the next."""

    def __init__(self, bus: Bus, settings: Settings, cluster: str, tracer: Tracer) -> None:
        self.bus = bus
        self.events_dropped = 0
        self._settings, self._cluster, self._tracer = settings, cluster, tracer
        self.issued, self._issues_read = IssuedTokens(), 0
        self._stored: dict[str, kv.Stored[Seen]] = {}
        self._sent, self._hour = Counter[tuple[str, bool]](), 0
        self._one_at_a_time = anyio.Lock()

    async def open(self) -> None:
        await ensure_usage_streams(self.bus, self._settings)
        await self._read_issues()
        if not (await kv.read(self.bus, LAST_USE, subject_of(self._cluster, OBSERVED), Observed)).record:
            await self._project_again()

    async def publish(self, events: Sequence[AuditEvent], *, has_reads: bool = True) -> None:
        async with self._one_at_a_time:
            for some in in_batches(events, MAX_EVENTS):
                await self._publish(some, has_reads)

    async def _publish(self, events: list[AuditEvent], has_reads: bool) -> None:
        batch = batch_of(events, has_reads=has_reads)
        try:
            await publish_batch(self.bus, self._cluster, batch)
        except TooLarge:
            if not (half := len(events) // 2):
                raise
            await self._publish(events[:half], has_reads)
            return await self._publish(events[half:], has_reads)
        await self._read_issues()
        await for_each(sums_by_key(batch).items(), lambda item: self._advance(*item), _AT_ONCE)
        await self._observe(batch.observed)

    async def _read_issues(self) -> None:
        if (await read_extent(self.bus)).last_seq != self._issues_read:
            extent = await replay(self.bus, issues_on(self._cluster), self._issues_read + 1, self.issued.add)
            self._issues_read = extent.last_seq

    async def _advance(self, key: str, sums: list[Summed]) -> None:
        subject, replacements = subject_of(self._cluster, key), self.issued.replacements
        stored = self._stored.pop(key, None)
        for _ in range(_TRIES):
            # What is remembered may be outdated. That fails the swap, but must not cause an event.
            if stored is None or advance(stored.record, sums, replacements)[1]:
                stored = await kv.read(self.bus, LAST_USE, subject, Seen)
            seen, notices = advance(stored.record, sums, replacements)
            if notices:
                await self._announce(notices)
            is_same = seen == stored.record
            if (
                sequence := stored.sequence
                if is_same
                else await kv.swap(self.bus, subject, stored.sequence, seen)
            ):
                if len(self._stored) >= _MAX_REMEMBERED:
                    self._stored.clear()
                self._stored[key] = kv.Stored(sequence, seen)
                return
            stored = None
        raise BusError("a token's last use kept changing")

    async def _observe(self, periods: Sequence[Period]) -> None:
        subject = subject_of(self._cluster, OBSERVED)
        for _ in range(_TRIES):
            stored = await kv.read(self.bus, LAST_USE, subject, Observed)
            observed = (stored.record or Observed()).with_periods(periods)
            if observed == stored.record or await kv.swap(self.bus, subject, stored.sequence, observed):
                return
        raise BusError("the observed time kept changing")

    async def _announce(self, notices: list[Notice]) -> None:
        with self._tracer.start_as_current_span("token use"):
            traceparent = current_traceparent()
            events = [
                event_of(notice, self.issued, self._settings.name, self._cluster, traceparent)
                for notice in notices
                if self._is_within_limit(notice)
            ]
            await all_stored([await send_event(self.bus, event, self._cluster) for event in events])
        for event in events:
            AUDIT_EVENTS.labels(event.what).inc()

    def _is_within_limit(self, notice: Notice) -> bool:
        """tokenherd's own tokens have a limit to themselves, which other tokens cannot use up."""
        if (hour := int(time.monotonic() // 3600)) != self._hour:
            self._sent, self._hour = Counter(), hour
        credential = notice.use.credential
        key = credential.namespace, self.issued.about(credential) is None
        self._sent[key] += 1
        self.events_dropped += self._sent[key] > EVENTS_AN_HOUR
        return self._sent[key] <= EVENTS_AN_HOUR

    async def _project_again(self) -> None:
        """Makes TOKENHERD_LAST_USE from TOKENHERD_USAGE. Its events were published the first time."""
        records: dict[str, Seen] = {}
        observed = Observed()

        def visit(batch: Batch | None) -> None:
            nonlocal observed
            if batch:
                observed = observed.with_periods(batch.observed)
                for key, sums in sums_by_key(batch).items():
                    records[key] = advance(records.get(key), sums, self.issued.replacements)[0]

        async def store(key: str) -> None:
            await kv.swap(self.bus, subject_of(self._cluster, key), 0, records[key])

        await replay_batches(self.bus, self._cluster, visit)
        await for_each(records, store, _AT_ONCE)
        await self._observe(observed.periods)
