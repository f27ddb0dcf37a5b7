"""Reading an urgent owner live while its journal and view are still being read, since it will be needed."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

from tokenherd.concurrency import task_group
from tokenherd.kube.errors import KubeError
from tokenherd.model.snapshot import Snapshot

Read = Callable[[], Awaitable[Snapshot | None]]


@asynccontextmanager
async def early(read: Read) -> AsyncIterator[Read]:
    """Starts the read, and yields the way to its outcome.

    Unless the block fails, one that nobody asked for is let finish: cancelling it costs its connection.
    """
    over, seen, failure = anyio.Event(), None, None

    async def run() -> None:
        nonlocal seen, failure
        try:
            seen = await read()
        except KubeError as error:
            failure = error
        over.set()

    async def outcome() -> Snapshot | None:
        if not over.is_set():
            await over.wait()
        if failure:
            raise failure
        return seen

    async with task_group() as tasks:
        tasks.start_soon(run)
        yield outcome
