"""A second credential for when the first is refused."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from tokenherd.kube.access import Access
from tokenherd.kube.errors import ApiError
from tokenherd.kube.transport import Transport

_REFUSALS = (401, 403)  # The server did nothing, so even a write is safe to send again.


class WithFallback(Transport):
    def __init__(self, access: Access, spare: Transport, *, user_agent: str) -> None:
        super().__init__(access, user_agent=user_agent)
        self._spare = spare

    async def request(self, method: str, path: str, **options: Any) -> bytes:
        try:
            return await super().request(method, path, **options)
        except ApiError as refusal:
            if refusal.status not in _REFUSALS:
                raise
            try:
                return await self._spare.request(method, path, **options)
            except ApiError as second:
                raise refusal if second.status == 401 else second from None

    @asynccontextmanager
    async def stream(
        self, path: str, *, params: Mapping[str, str] | None = None, timeout: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        async with AsyncExitStack() as stack:
            try:
                lines = await stack.enter_async_context(super().stream(path, params=params, timeout=timeout))
            except ApiError as refusal:
                if refusal.status not in _REFUSALS:
                    raise
                lines = await stack.enter_async_context(
                    self._spare.stream(path, params=params, timeout=timeout)
                )
            yield lines
