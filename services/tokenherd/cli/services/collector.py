"""`tokenherd collector`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tokenherd.cli import options
from tokenherd.cli.services import common
from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL


def collector(
    serve: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the API server posts, at /.")],
    tls_cert: Annotated[
        Path, typer.Option(metavar="FILE", help="The certificate. It is read again as it changes.")
    ],
    tls_key: Annotated[Path, typer.Option(metavar="FILE", help="Its key.")],
    token_file: Annotated[
        Path, typer.Option(metavar="FILE", help="The bearer token that each post must have.")
    ],
    cluster_name: options.LoggedCluster = LOCAL,
    nats: options.Nats = None,
    name: options.Name = None,
    stream_replicas: common.StreamReplicas = None,
    listen: common.Listen = None,
    log_level: common.LogLevel = "info",
) -> None:
    """Take an API server's audit webhook, and keep in NATS which token did what. Optional. Run any number.

    Example: tokenherd collector --serve :8443 --tls-cert tls.crt --tls-key tls.key --token-file token
    """
    common.exit_on_signals()
    settings = common.optional_settings(
        nats=nats, name=name, listen=listen, log_level=log_level, stream_replicas=stream_replicas
    )
    if not (address := common.listen_address(serve, "--serve")):
        raise TokenherdError("--serve must be HOST:PORT")
    from tokenherd.cli.services.process import run_optional
    from tokenherd.collector.service import Options, collect

    chosen = Options(address, tls_cert, tls_key, token_file, options.cluster_name(cluster_name))
    run_optional("collector", settings, partial(collect, chosen))
