"""Running a few calls at once."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from itertools import islice
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

from tokenherd.model.errors import first_of

T = TypeVar("T")


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """A task group that raises its first failure, not an ExceptionGroup."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except BaseExceptionGroup as errors:
        raise first_of(errors) from None


async def for_each(items: Iterable[T], call: Callable[[T], Awaitable[object]], at_once: int = 16) -> None:
    """The first failure cancels the rest, and is raised."""
    queue = list(items)
    pending = iter(queue)

    async def work() -> None:
        for item in pending:
            await call(item)

    if len(queue) < 2:
        return await work()
    async with task_group() as tasks:
        for _ in range(min(at_once, len(queue))):
            tasks.start_soon(work)
    return None


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
