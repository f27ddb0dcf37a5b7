"""Connects a command to the local cluster, or to all of an installation's clusters."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from tokenherd.cli.options import IMPERSONATE
from tokenherd.concurrency import task_group
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.auth.kubeconfig import impersonating, load_config
from tokenherd.kube.auth.schema import User
from tokenherd.kube.client import Cluster
from tokenherd.kube.http.transport import Transport
from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL
from tokenherd.model.settings import Settings

if TYPE_CHECKING:
    from tokenherd.kube.clusters.manager import ClusterManager


def local_config(kubeconfig: str | None, context: str | None) -> ConnectionConfig:
    """The cluster of `--kubeconfig` and `--context`, as the user of `--as`."""
    config = load_config(kubeconfig, context)
    given = {field: value for field, value in IMPERSONATE.items() if value}
    if given and "as_user" not in given:
        raise TokenherdError("--as-group and --as-uid need --as, the user to act as")
    return impersonating(config, User(**given)) if given else config


@asynccontextmanager
async def open_clusters(settings: Settings, log_level: str = "warning") -> AsyncIterator["ClusterManager"]:
    # These load the services' logging and metrics, which would slow the start of every other command.
    from tokenherd.kube.clusters.manager import ClusterManager
    from tokenherd.telemetry.logs import set_up_logs

    set_up_logs(log_level)
    async with Transport(local_config(settings.kubeconfig, settings.context)) as transport:
        clusters = ClusterManager(Cluster(LOCAL, transport), settings, "tokenherd")
        # A service would wait for an unreachable server. A command fails at once.
        await clusters.local.ping()
        async with task_group() as tasks:
            tasks.start_soon(clusters.run)
            await clusters.loaded.wait()
            yield clusters
            tasks.cancel_scope.cancel()
