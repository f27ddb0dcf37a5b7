"""Backing off when the API server answers 429, and while priority work runs."""

import anyio
import pytest

from tokenherd.bus.work_queue import Queue
from tokenherd.reconciler.clients import ClusterClients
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


@pytest.mark.anyio
async def test_normal_work_waits_until_the_last_priority_work_is_done():
    limits, order = AdaptiveConcurrency(), []

    async def normal():
        await limits.yield_to_priority_work(3600)
        order.append("normal")

    await normal()
    async with anyio.create_task_group() as tasks:
        with limits.running_priority_work():
            with limits.running_priority_work():
                tasks.start_soon(normal)
                await anyio.wait_all_tasks_blocked()
            await anyio.wait_all_tasks_blocked()
            order.append("priority")

    assert order == ["normal", "priority", "normal"]


@pytest.mark.anyio
async def test_priority_work_that_never_ends_does_not_stop_the_rest():
    limits = AdaptiveConcurrency()
    clients = ClusterClients(None, limits, None, Queue.NORMAL)
    with limits.running_priority_work(), anyio.move_on_after(30) as patience:
        for _ in range(10_000):
            await clients.wait_for_turn()
    assert not patience.cancelled_caught
