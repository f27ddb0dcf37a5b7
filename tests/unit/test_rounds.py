"""Who is woken after a gap in a watch."""

import anyio
import pytest

from tokenherd.watcher import rounds


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("gaps", "round_seconds", "expected"),
    [
        (["east", "west", "east"], 3600, {"east", "west"}),
        (["east", "local"], 3600, "everyone"),
        ([], 0, "everyone"),
    ],
)
async def test_only_a_gap_at_home_or_the_hour_wakes_everyone(monkeypatch, gaps, round_seconds, expected):
    monkeypatch.setattr(rounds, "GATHERING_SECONDS", 0)
    monkeypatch.setattr(rounds, "ROUND_SECONDS", round_seconds)
    schedule, (sender, woken) = rounds.Rounds(), anyio.create_memory_object_stream()

    async def wake(whom="everyone"):
        await sender.send(whom)
        return 0

    with sender, woken:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(schedule.for_ever, wake, wake)
            assert await woken.receive() == "everyone"
            for cluster in gaps:
                schedule.after_a_gap(cluster)
            assert await woken.receive() == expected
            tasks.cancel_scope.cancel()
