"""Connects a command to the clusters that it searches for tokens, or judges them on."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.http.transport import Transport
from tokenherd.model.refs import LOCAL
from tokenherd.search.objects import Target


@asynccontextmanager
async def open_targets(
    local: ConnectionConfig, clusters: dict[str, str], namespace: str | None
) -> AsyncIterator[list[Target]]:
    """The local one comes first. `clusters` has the paths of the others' kubeconfigs."""
    configs = {LOCAL: local} | {name: load_config(path, None) for name, path in clusters.items()}
    async with AsyncExitStack() as stack:
        yield [
            Target(name, await stack.enter_async_context(Transport(config)), namespace, config.namespace)
            for name, config in configs.items()
        ]
