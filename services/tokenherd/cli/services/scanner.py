"""`tokenherd scanner`"""

from functools import partial
from typing import Annotated

import typer

from tokenherd.cli import options
from tokenherd.cli.services.common import Listen, LogLevel, StreamReplicas, exit_on_signals, optional_settings


def scanner(
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    nats: options.Nats = None,
    name: options.Name = None,
    expiring_within: Annotated[
        str,
        typer.Option(
            envvar="TOKENHERD_EXPIRING_WITHIN",
            metavar="DURATION",
            help="Report a token this long before it expires, or in the last fifth of a shorter life.",
        ),
    ] = "7d",
    stream_replicas: StreamReplicas = None,
    listen: Listen = None,
    log_level: LogLevel = "info",
) -> None:
    """Publish events about the tokens in Secrets and ConfigMaps. Optional: it reads every Secret. Run one.

    Example: tokenherd scanner --nats nats://127.0.0.1:4222
    """
    exit_on_signals()
    settings = optional_settings(
        listen=listen,
        log_level=log_level,
        nats=nats,
        name=name,
        kubeconfig=kubeconfig,
        context=context,
        stream_replicas=stream_replicas,
    )
    notice = options.span("--expiring-within", expiring_within)
    from tokenherd.cli.services.process import run_optional
    from tokenherd.kube.auth.kubeconfig import load_config
    from tokenherd.scanner.service import scan_for_ever

    run_optional("scanner", settings, partial(scan_for_ever, load_config(kubeconfig, context), notice))
