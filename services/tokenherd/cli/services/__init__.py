"""`tokenherd watcher`, `reconciler` and `run`"""

import gc
import signal
import sys
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from tokenherd.cli import options
from tokenherd.model.settings import DEFAULT_EVENT_LIMIT, Settings


def _command(*services: str, about: str) -> Callable[..., None]:
    def command(
        kubeconfig: options.Kubeconfig = None,
        context: options.Context = None,
        nats: options.Nats = None,
        source: options.Sources = None,
        name: options.Name = None,
        cluster: options.Clusters = None,
        own_namespace: options.OwnNamespace = None,
        listen: options.Listen = None,
        log_level: options.LogLevel = "info",
        no_guard: options.NoGuard = False,
        claim: options.Claim = "15s",
        resync: options.Resync = "3m",
        restore_grace: options.RestoreGrace = "10m",
        audit_retention: options.Age = None,
        audit_max_size: options.Size = None,
        namespace_event_limit: options.EventLimit = DEFAULT_EVENT_LIMIT,
        stream_replicas: options.Replicas = None,
    ) -> None:
        # The libraries take a second to load, and a stop in that time is a clean one too.
        for request in (signal.SIGINT, signal.SIGTERM):
            signal.signal(request, lambda *_: sys.exit(0))
        settings = replace(
            options.installation(kubeconfig, context, name, source, cluster, own_namespace),
            nats_url=nats or "",
            listen=options.listen_address(listen),
            log_level=options.log_level(log_level),
            no_guard=no_guard,
            claim=options.seconds("--claim", claim, at_least=1),
            resync=options.seconds("--resync", resync, at_least=1),
            restore_grace=options.seconds("--restore-grace", restore_grace),
            audit_retention=options.age(audit_retention),
            audit_max_bytes=options.size(audit_max_size),
            namespace_event_limit=namespace_event_limit,
            stream_replicas=stream_replicas,
        )
        _load_host()(services, settings)

    command.__doc__ = about
    return command


def _load_host() -> Callable[[Sequence[str], Settings], None]:
    """Nothing is repaired while a service loads, so it loads no more than it must."""
    gc.disable()  # There is no garbage yet.
    # structlog would load rich, for tracebacks that a service never prints.
    if hidden := "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
    from tokenherd.cli.services.process import host

    if hidden:
        del sys.modules["rich"]
    gc.freeze()
    gc.enable()
    return host


watcher = _command(
    "watcher",
    about="""Publish the cluster's changes to NATS. Run one.

    Example: tokenherd watcher --nats nats://127.0.0.1:4222
    """,
)
reconciler = _command(
    "reconciler",
    about="""Keep accounts, RBAC and tokens as their owners ask. Run any number.

    Example: tokenherd reconciler --nats nats://127.0.0.1:4222
    """,
)
run = _command(
    "watcher",
    "reconciler",
    about="""Run the watcher and a reconciler in one process. Without NATS_URL, it starts its own nats-server.

    Example: tokenherd run --context kind-dev
    """,
)
