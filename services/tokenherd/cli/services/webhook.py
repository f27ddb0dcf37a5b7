"""`tokenherd webhook`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from tokenherd.cli import options
from tokenherd.cli.services import limits
from tokenherd.cli.services.common import Listen, LogLevel, exit_on_signals, listen_address, optional_settings
from tokenherd.model.errors import TokenherdError


def webhook(
    serve: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the API server calls it.")],
    tls_cert: Annotated[Path, typer.Option(metavar="FILE", help="Its certificate. Changes are followed.")],
    tls_key: Annotated[Path, typer.Option(metavar="FILE", help="That certificate's key.")],
    client_ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Answer only callers with a certificate of this CA. Default: all."),
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    name: options.Name = None,
    listen: Listen = None,
    log_level: LogLevel = "info",
    max_lifetime: limits.MaxLifetime = None,
    allow_legacy_tokens: limits.AllowLegacyTokens = True,
    allow_other_audiences: limits.AllowOtherAudiences = True,
    allow_no_end_date: limits.AllowNoEndDate = True,
    exempt_namespace: limits.ExemptNamespaces = None,
) -> None:
    """Let authors grant what they hold, apply the limits for tenants, and record who asked. Run any number.

    Example: tokenherd webhook --serve :9443 --tls-cert tls.crt --tls-key tls.key
    """
    exit_on_signals()
    if not (address := listen_address(serve, "--serve")):
        raise TokenherdError("--serve must be HOST:PORT, such as 127.0.0.1:9443")
    settings = replace(
        optional_settings(
            listen=listen, log_level=log_level, name=name, kubeconfig=kubeconfig, context=context
        ),
        limits=limits.parse_limits(
            max_lifetime, allow_legacy_tokens, allow_other_audiences, allow_no_end_date, exempt_namespace
        ),
    )
    from tokenherd.cli.services.process import run_optional
    from tokenherd.kube.auth.kubeconfig import load_config
    from tokenherd.kube.auth.server_tls import server_context
    from tokenherd.webhook.service import admit

    tls, access = server_context(tls_cert, tls_key, client_ca), load_config(kubeconfig, context)
    run_optional("webhook", settings, partial(admit, access, address, tls))
