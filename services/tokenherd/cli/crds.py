"""`tokenherd crds`"""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from tokenherd.cli import options
from tokenherd.model.errors import TokenherdError
from tokenherd.model.objects import Json


def crds(
    source: options.Sources = None,
    rbac_definition: Annotated[
        bool,
        typer.Option(
            "--rbac-definition", help="Add RBACDefinition's CRD, for a cluster without rbac-manager."
        ),
    ] = False,
    remote: Annotated[
        bool, typer.Option("--remote", help="Print instead the account and RBAC that another cluster needs.")
    ] = False,
    name: options.Name = None,
    webhook_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Set up the admission webhook that runs at this https:// address."),
    ] = None,
    webhook_ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The CA that signed that webhook's certificate, as PEM."),
    ] = None,
    chart_webhook: Annotated[
        bool,
        typer.Option(
            "--chart-webhook", help="Print the guard for a chart with webhook.enabled and no crds.install."
        ),
    ] = False,
) -> None:
    """Print the CRDs, the guard for the enabled sources, and the users' roles. It needs no cluster.

    Example: tokenherd crds | kubectl apply -f -

    Example: tokenherd crds --webhook-url https://hooks.example.com:9443 --webhook-ca ca.crt
    """
    from tokenherd.manifests.crd import rbac_definition_crd
    from tokenherd.manifests.prerequisites import prerequisites
    from tokenherd.manifests.remote_rbac import remote_manifests
    from tokenherd.model.text.yaml import to_yaml

    sources = options.source_names(source)
    if remote and rbac_definition:
        raise TokenherdError("--remote and --rbac-definition are for different clusters: give one of them")
    webhook = webhook_set_up(webhook_url, webhook_ca, chart_webhook)
    if webhook is not None and (remote or "managedtoken" not in sources):
        raise TokenherdError("the webhook is for the source managedtoken, on tokenherd's own cluster")
    if remote:
        documents = remote_manifests(name and options.installation_name(name))
    else:
        documents = [*prerequisites(sources, webhook), *([rbac_definition_crd()] if rbac_definition else [])]
    typer.echo(to_yaml(*documents), nl=False)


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
