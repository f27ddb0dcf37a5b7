"""Counts the audit events that each namespace causes: a leaky bucket in the journal, which workers share."""

import time
from collections import Counter

import msgspec
import structlog
from msgspec import Struct

from tokenherd.bus import kv
from tokenherd.bus.connection import Bus
from tokenherd.bus.streams import JOURNAL
from tokenherd.model.events import subjects
from tokenherd.model.events.reasons import Reason
from tokenherd.model.events.types import Event
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json
from tokenherd.planning.rate_limits import LIMIT_PERIOD, REMOVALS_UNTIL
from tokenherd.telemetry import metrics

EVENT_BYTES = 2048  # A larger event counts as several.
# A worker stores its count once that is this share of the limit, so a quiet namespace costs no record.
STORE_FROM = 1 / 500
FORGET_SECONDS = 3600

# What a tenant cannot repeat at will. Creating is free, since the deletion that lets it be repeated is not.
_FREE = frozenset(
    {
        Reason.REQUESTED,
        Reason.ADOPTED,
        Reason.RENEWAL_DUE,
        Reason.RENEWAL_OVERDUE,
        Reason.OVERLAP_ENDED,
        Reason.TOKEN_REPLACED,
        Reason.SIGNING_KEY_RETIRED,
        Reason.CLUSTER_UNREACHABLE,
        Reason.RECOVERED,
    }
)

log = structlog.get_logger(service="reconciler")


class _Bucket(Struct, frozen=True):
    v: int
    events: float
    at: float


class EventLimit:
    def __init__(self, bus: Bus, limit: int) -> None:
        self._bus, self._limit = bus, limit
        self._unstored: Counter[Ref] = Counter()
        self._forget_at = 0.0

    async def used(self, namespace: Ref) -> float:
        if not self._limit:
            return 0
        _, events = await self._read(namespace)
        if events <= self._limit:
            return 0
        metrics.RATE_LIMITED.inc()
        return events / self._limit

    async def count(self, event: Event) -> None:
        if not self._limit or event.data.reason in _FREE:
            return
        if time.monotonic() >= self._forget_at:
            self._unstored, self._forget_at = Counter(), time.monotonic() + FORGET_SECONDS
        namespace = event.data.object.ref.its_namespace
        self._unstored[namespace] += 1 + len(msgspec.json.encode(event)) // EVENT_BYTES
        if self._unstored[namespace] >= self._limit * STORE_FROM:
            await self._add(namespace, self._unstored.pop(namespace))

    async def _add(self, namespace: Ref, more: int) -> None:
        while True:
            sequence, events = await self._read(namespace)
            bucket = _Bucket(versioned_json.FORMAT, events + more, time.time())
            if await kv.swap(self._bus, _subject(namespace), sequence, bucket):
                break
        if events <= self._limit < bucket.events:
            log.warning("over the limit on audit events, so changes there wait", where=str(namespace))

    async def _read(self, namespace: Ref) -> tuple[int, float]:
        last = await kv.read(self._bus, JOURNAL, _subject(namespace), _Bucket)
        if last.record is None:
            return last.sequence, 0
        drained = abs(time.time() - last.record.at) * self._limit / LIMIT_PERIOD
        return last.sequence, max(min(last.record.events, (REMOVALS_UNTIL + 1) * self._limit) - drained, 0)


def _subject(namespace: Ref) -> str:
    return f"tokenherd.journal.rate.{subjects.escape(namespace.cluster)}.{subjects.escape(namespace.name)}"
