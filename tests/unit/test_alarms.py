"""Many timers on one of the loop's."""

import asyncio
import random

import anyio
import pytest

from tokenherd.alarms import Alarms


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(5))
async def test_each_alarm_rings_once_and_never_early_unless_it_is_cancelled(seed):
    alarms, chance, now = Alarms(), random.Random(seed), asyncio.get_running_loop().time
    due = [now() + chance.uniform(-0.01, 0.05) for _ in range(40)]
    rung, last = [], anyio.Event()
    rings = [lambda number=number: rung.append((number, now() >= due[number])) for number in range(40)]
    alarms.set(lambda: rung.append("too soon"), now() + 3600)

    for ring, when in zip(rings, due, strict=True):
        alarms.set(ring, when)
    for ring in rings[20:]:
        alarms.cancel(ring)
    alarms.set(last.set, max(due) + 0.01)

    with anyio.fail_after(30):
        await last.wait()
    assert sorted(rung) == [(number, True) for number in range(20)]


@pytest.mark.anyio
async def test_one_that_is_set_after_all_have_rung_still_rings():
    alarms, now, rung = Alarms(), asyncio.get_running_loop().time, []
    for _ in range(2):
        alarms.set((done := anyio.Event()).set, now() + 0.001)
        with anyio.move_on_after(30):
            await done.wait()
        rung.append(done.is_set())

    assert rung == [True, True]
