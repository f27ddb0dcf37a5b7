"""Backing off when the API server answers 429."""

import pytest

from tokenherd.bus.work_queue import Queue
from tokenherd.reconciler.concurrency_limits import AdaptiveConcurrency


@pytest.mark.parametrize(
    ("refused_at", "asked_at", "bulk", "urgent"),
    [
        ([], 0, 64, 16),
        ([0], 0, 32, 8),
        ([0] * 64, 0, 32, 8),
        ([0, 1], 1, 17, 4),
        (range(60), 59, 2, 1),
        (range(60), 74, 34, 8),
        (range(60), 89, 64, 16),
    ],
)
def test_it_halves_once_a_burst_and_recovers_within_half_a_minute(refused_at, asked_at, bulk, urgent):
    now = 0
    pace = AdaptiveConcurrency(lambda: now)
    for now in refused_at:  # noqa: B007
        pace.slow_down()
    now = asked_at

    assert (pace.limit(Queue.NORMAL), pace.limit(Queue.PRIORITY)) == (bulk, urgent)
