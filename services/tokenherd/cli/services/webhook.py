"""`tokenherd webhook`, and the options of `tokenherd crds` that set it up."""

from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
from msgspec.structs import replace

from tokenherd.cli import options
from tokenherd.cli.services import limits
from tokenherd.cli.services.common import Listen, LogLevel, exit_on_signals, listen_address, optional_settings
from tokenherd.model.errors import TokenherdError
from tokenherd.model.objects import Json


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


WebhookUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Set up the admission webhook that runs at this https:// address."),
]
WebhookCa = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The CA that signed that webhook's certificate, as PEM.")
]
ChartWebhook = Annotated[
    bool,
    typer.Option(
        "--chart-webhook", help="Print the guard for a chart with webhook.enabled and no crds.install."
    ),
]


def webhook_set_up(url: str | None, ca_file: Path | None, of_chart: bool) -> list[Json] | None:
    """The configurations to print. None if the guard is to do without the webhook."""
    from tokenherd.kube.auth.reloading_file import ReloadingFile
    from tokenherd.kube.auth.tls import parse_ca
    from tokenherd.manifests.admission.webhook import webhook_configurations

    if url is None and ca_file is None:
        return [] if of_chart else None
    if of_chart:
        raise TokenherdError(
            "--chart-webhook is for the chart's webhook: leave out --webhook-url and --webhook-ca"
        )
    if url is None or ca_file is None:
        raise TokenherdError("--webhook-url and --webhook-ca go together")
    if not _is_https(url := url.strip()):
        raise TokenherdError("--webhook-url must be an https:// URL with no user, query or fragment")
    return webhook_configurations(url, ReloadingFile("the webhook's CA", parse_ca, ca_file).current())


def _is_https(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_address = parts.scheme == "https" and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return is_address and url.isprintable() and not set(url) & set("@?# ")
