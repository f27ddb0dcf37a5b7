"""Hurrying late renewals. A timer lives in the bulk lane, where a later wake sends it to the back."""

import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn

import anyio

from tokenherd.model.refs import Ref
from tokenherd.telemetry.tokens import TokenTally

CHECK_SECONDS = 2


async def hurry_the_overdue(
    tokens: TokenTally, hurry: Callable[[Iterable[Ref]], Awaitable[None]]
) -> NoReturn:
    """Once for each token: a renewal that fails is retried by its own timer."""
    hurried: set[tuple[Ref, float]] = set()
    while True:
        overdue = tokens.due_before(time.time() - CHECK_SECONDS)
        await hurry(owner for owner, _ in overdue - hurried)
        hurried = overdue
        await anyio.sleep(CHECK_SECONDS)
