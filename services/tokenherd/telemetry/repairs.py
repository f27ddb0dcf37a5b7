"""Counts the audit events that a reconcile publishes, and times it if it was a repair."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tokenherd.model.events.reasons import REPAIRS, Reason
from tokenherd.model.events.types import Event
from tokenherd.telemetry import metrics

_repaired_at: ContextVar[list[float]] = ContextVar("repaired_at")

# Prometheus sees no increase in a counter that first appears at 1.
for _reason in (
    Reason.ACCOUNT_DELETED,
    Reason.ACCOUNT_REPLACED,
    Reason.ANCHOR_DELETED,
    Reason.SIGNING_KEY_RETIRED,
):
    metrics.INVALIDATIONS.labels(_reason.value)
metrics.RECONCILES.labels("failed")


@contextmanager
def timing_repairs(noticed_at: float | None) -> Iterator[None]:
    """Around a reconcile. `noticed_at` is None if no change led to it."""
    _repaired_at.set(instants := list[float]())
    yield
    if instants and noticed_at is not None:
        metrics.REPAIRS.observe(max(instants[-1] - noticed_at, 0))


def count_event(event: Event) -> None:
    metrics.AUDIT_EVENTS.labels(event.what).inc()
    if event.what == "token.invalidated":
        # After a crash the event comes from the bus, where it can say anything.
        metrics.INVALIDATIONS.labels(event.data.reason if event.data.reason in REPAIRS else "Other").inc()
    elif event.data.reason in REPAIRS:
        _repaired_at.get([]).append(time.time())
