"""The two connections of a `cluster` command."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tokenherd.cli.chart.release import find_release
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
    """Its name is in the marks of what it has delivered, and in the chart's Deployment."""
    names = sorted({name for each in registered.values() for name in each.installations})
    if settings.named and names and settings.name not in names:
        raise TokenherdError(f"the installation in {hub.namespace} is named {names[0]}, not {settings.name}")
    if settings.named or names:
        return settings.name if settings.named else names[0]
    if name := (await find_release(hub.transport, None, hub.namespace)).setting("TOKENHERD_NAME"):
        return name
    raise TokenherdError(
        f"found no named installation in the namespace {hub.namespace}: to use other clusters, "
        "tokenherd must run with TOKENHERD_NAME (the chart's `name`); if it does, give that with --name"
    )
