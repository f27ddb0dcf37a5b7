"""The two connections of a `cluster` command."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tokenherd.cli.connect import local_config
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.clusters.hub import Hub, Registered
from tokenherd.kube.http.transport import Transport
from tokenherd.model.errors import TokenherdError
from tokenherd.model.settings import Settings

POLL_SECONDS = 0.2


def remote_config(path: str | None, context: str | None, hubs_path: str | None) -> ConnectionConfig:
    if not (path or context):
        raise TokenherdError("say which cluster it is, with --remote-kubeconfig or --remote-context")
    return load_config(path or hubs_path, context)


@asynccontextmanager
async def open_hub(settings: Settings) -> AsyncIterator[Hub]:
    assert settings.namespace
    async with Transport(local_config(settings.kubeconfig, settings.context)) as transport:
        yield Hub(transport, settings.namespace)


async def installation_on(hub: Hub, settings: Settings, registered: dict[str, Registered]) -> str:
    return await hub.installation(settings.name if settings.named else None, registered)
