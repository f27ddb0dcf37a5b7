"""The options and first steps that every service has."""

import signal
import sys
from typing import Annotated

import typer

from tokenherd.cli import options
from tokenherd.model.errors import TokenherdError
from tokenherd.model.settings import Settings

Listen = Annotated[
    str | None,
    typer.Option(
        envvar="TOKENHERD_LISTEN",
        metavar="HOST:PORT",
        help="Serve /healthz, /readyz and /metrics. Default: no port is opened.",
    ),
]
LogLevel = Annotated[
    str, typer.Option(envvar="TOKENHERD_LOG_LEVEL", metavar="LEVEL", help="debug, info, warning or error.")
]
# For each service that makes the streams if they are missing. Any of them can be the first after a loss.
StreamReplicas = Annotated[
    int | None,
    typer.Option(
        envvar="TOKENHERD_STREAM_REPLICAS",
        metavar="COUNT",
        help="How many NATS servers hold each stream. Default: as the streams have it, at first 1.",
        min=1,
        max=5,
    ),
]


def exit_on_signals() -> None:
    """The libraries take a second to load, and a signal in that time must also end the process cleanly."""
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, lambda *_: sys.exit(0))


def optional_settings(
    *,
    listen: str | None,
    log_level: str,
    nats: str | None = None,
    name: str | None = None,
    kubeconfig: str | None = None,
    context: str | None = None,
    stream_replicas: int | None = None,
) -> Settings:
    """For a service other than the watcher and the reconciler. It leaves the streams' retention alone."""
    return Settings(
        name=options.installation_name(name),
        kubeconfig=kubeconfig,
        context=context,
        nats_url=nats or "",
        stream_replicas=stream_replicas,
        listen=listen_address(listen),
        log_level=checked_log_level(log_level),
    )


def listen_address(text: str | None, flag: str = "--listen") -> tuple[str, int] | None:
    if not text:
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and 0 < int(port) < 65536):
        raise TokenherdError(f"{flag} must be HOST:PORT, such as 127.0.0.1:8080, not {text!r}")
    return host.strip("[]"), int(port)


def checked_log_level(text: str) -> str:
    if text.lower() not in ("debug", "info", "warning", "error"):
        raise TokenherdError(f"--log-level must be debug, info, warning or error, not {text!r}")
    return text.lower()
