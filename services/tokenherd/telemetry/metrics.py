"""Prometheus metrics. No label grows with the number of owners or clusters."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

CHANGES = Counter("tokenherd_changes", "Changes that the watcher published.", ["kind"])
AUDIT_EVENTS = Counter("tokenherd_audit_events", "Audit events published.", ["type"])
INVALIDATIONS = Counter("tokenherd_invalidations", "Tokens that someone else killed.", ["reason"])
RATE_LIMITED = Counter("tokenherd_rate_limited", "Reconciles that found a namespace over its event limit.")
API_CALLS = Counter("tokenherd_api_calls", "Requests to API servers.", ["cluster", "result"])
RECONCILES = Histogram(
    "tokenherd_pass_duration_seconds", "How long one reconcile took.", ["result"], buckets=_SECONDS
)
SKIPPED = Counter("tokenherd_requests_skipped", "Reconcile requests for a state that was reconciled already.")
RESYNCS = Counter("tokenherd_resyncs", "Resyncs that the watcher has made.")
REPAIRS = Histogram(
    "tokenherd_repair_duration_seconds", "From the watcher seeing a change to its repair.", buckets=_SECONDS
)
IN_PROGRESS = Gauge("tokenherd_messages_in_hand", "Owners that this reconciler is working on.")
BACKLOG = Gauge("tokenherd_backlog", "Messages that no reconciler has taken yet.", ["queue"])
BACKLOG_AGE = Gauge("tokenherd_backlog_age_seconds", "How long the oldest of them has waited.", ["queue"])

_API_RESULTS = {0: "unreachable", 401: "denied", 403: "denied", 404: "not_found", 409: "conflict"}
_API_RESULTS |= {429: "throttled", 200: "ok", 400: "refused", 500: "server_error"}


def api_call_counter(cluster: str) -> Callable[[int], None]:
    """Counts answers by their status, and no answer as 0. `cluster` is home or other."""
    counters = {status: API_CALLS.labels(cluster, result) for status, result in _API_RESULTS.items()}
    return lambda status: (counters.get(status) or counters.get(status // 100 * 100, counters[400])).inc()


def gauge(name: str, about: str, labels: str, values: Mapping[Any, float]) -> Metric:
    """For `at_each_scrape`. Several `labels` are separated by spaces, and take tuples as keys."""
    family = GaugeMetricFamily(name, about, labels=labels.split())
    for key, value in values.items():
        family.add_metric((key,) if isinstance(key, str) else key, value)
    return family


class _Computed:
    def __init__(self, compute: Callable[[], Iterable[Metric]]) -> None:
        self._compute = compute

    def collect(self) -> Iterable[Metric]:
        return self._compute()


@contextmanager
def at_each_scrape(compute: Callable[[], Iterable[Metric]]) -> Iterator[None]:
    """Outside the block the metrics are absent, rather than stale."""
    REGISTRY.register(collector := _Computed(compute))
    try:
        yield
    finally:
        REGISTRY.unregister(collector)
