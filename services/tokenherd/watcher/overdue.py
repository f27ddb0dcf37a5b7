"""Hurrying late renewals. A timer lives in the bulk lane, where a later wake sends it to the back."""

import heapq
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn

import anyio

from tokenherd.bus.backlog import waiting_in
from tokenherd.bus.connection import Bus
from tokenherd.bus.work import Lane
from tokenherd.model.refs import Ref
from tokenherd.telemetry.tokens import TokenTally

CHECK_SECONDS = 2
MOST_WAITING = 32  # In the urgent lane. A dead token must not wait behind a fleet of live ones.


async def hurry_the_overdue(
    bus: Bus, tokens: TokenTally, hurry: Callable[[Iterable[Ref]], Awaitable[None]]
) -> NoReturn:
    """Those that expire first, and once for each token: a renewal that fails is retried by its own timer."""
    hurried: set[tuple[float, Ref]] = set()
    while True:
        overdue = tokens.due_before(time.time() - CHECK_SECONDS)
        hurried &= overdue
        if overdue != hurried and (waiting := await waiting_in(bus, Lane.URGENT)) is not None:
            chosen = heapq.nsmallest(MOST_WAITING - waiting, overdue - hurried)
            await hurry(owner for _, owner in chosen)
            hurried.update(chosen)
        await anyio.sleep(CHECK_SECONDS)
