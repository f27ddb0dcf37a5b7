"""A cluster that tokens are searched in or judged on, and the words for what could not be read there."""

import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager

from tokenherd.diagnose.validity import LiveObject
from tokenherd.inventory.findings import Gap
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.errors import KubeError
from tokenherd.kube.http.transport import Transport

ALL_NAMESPACES = ""


class Target:
    def __init__(
        self, name: str, config: ConnectionConfig, namespace: str | None = None, user_agent: str = "tokenherd"
    ) -> None:
        """`namespace` is where to search. With None, it only judges tokens that were found elsewhere."""
        self.name, self.namespace, self.own_namespace = name, namespace, config.namespace
        self.transport = Transport(config, user_agent=user_agent)
        # The search passes the Secrets that tokens depend on, which saves reading them again.
        self.secrets: dict[tuple[str, str], LiveObject] = {}

    def now(self) -> float:
        """By the API server's clock, which decides when a token expires."""
        return time.time() + (self.transport.clock.offset or 0)

    def gap(self, what: str, error: KubeError, *, only_risks: bool = False) -> Gap:
        return Gap(what, "you may not read that" if error.is_forbidden else str(error), self.name, only_risks)


@asynccontextmanager
async def connected(targets: Iterable[Target]) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for target in targets:
            await stack.enter_async_context(target.transport)
        yield


def namespace_words(namespace: str) -> str:
    return f"namespace {namespace}" if namespace else "all namespaces"
