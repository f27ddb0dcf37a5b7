"""A second credential for when the first is refused."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport

T = TypeVar("T")

_REFUSALS = (401, 403)  # The server did nothing, so even a write is safe to send again.


class WithFallback(Transport):
    def __init__(self, config: ConnectionConfig, fallback: Transport, *, user_agent: str) -> None:
        super().__init__(config, user_agent=user_agent)
        self._fallback = fallback

    async def request(self, method: str, path: str, **options: Any) -> bytes:
        return await _falling_back(
            super().request(method, path, **options), lambda: self._fallback.request(method, path, **options)
        )

    @asynccontextmanager
    async def stream(
        self, path: str, *, params: Mapping[str, str] | None = None, timeout: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        async with AsyncExitStack() as stack:
            yield await _falling_back(
                stack.enter_async_context(super().stream(path, params=params, timeout=timeout)),
                lambda: stack.enter_async_context(
                    self._fallback.stream(path, params=params, timeout=timeout)
                ),
            )


async def _falling_back(first: Awaitable[T], second: Callable[[], Awaitable[T]]) -> T:
    try:
        return await first
    except ApiError as refusal:
        if refusal.status not in _REFUSALS:
            raise
        try:
            return await second()
        except ApiError as again:
            # The fallback is expected to expire. Its 401 must not hide why the first was refused.
            raise refusal if again.status == 401 else again from None
