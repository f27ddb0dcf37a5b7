"""Serving owners in waves and runs, without letting some hold up the rest."""

from itertools import groupby

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenherd.bus.slots import Slots
from tokenherd.model.refs import Ref
from tokenherd.watcher.router import LONGEST_RUN, in_runs


@given(st.lists(st.integers(0, 3 * LONGEST_RUN), max_size=6), st.randoms())
def test_every_namespace_has_a_run_before_any_has_its_second(sizes, chance):
    owners = [Ref("local", "Kind", str(ns), str(n)) for ns, size in enumerate(sizes) for n in range(size)]
    chance.shuffle(owners)

    order = list(in_runs(owners))

    assert sorted(order) == sorted(owners)
    first = {str(ns): min(size, LONGEST_RUN) for ns, size in enumerate(sizes) if size}
    runs = groupby(order[: sum(first.values())], lambda owner: owner.namespace)
    assert sorted((ns, len(list(run))) for ns, run in runs) == sorted(first.items())


@pytest.mark.anyio
@pytest.mark.parametrize(("held", "freed", "room"), [(0, 0, 64), (56, 0, 8), (64, 1, 1), (64, 30, 30)])
async def test_no_wave_is_waited_for_once_slots_stop_coming_free(held, freed, room):
    slots = Slots(lambda: 64, wave_seconds=3600)
    releases = [slots.take() for _ in range(held)]

    async def free():
        for release in releases[:freed]:
            release()

    with anyio.fail_after(30):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(free)
            assert await slots.wait_for_room() == room
