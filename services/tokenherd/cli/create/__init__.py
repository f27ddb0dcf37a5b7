"""`tokenherd create`"""

from enum import StrEnum
from typing import Annotated, Any

import typer

from tokenherd.cli import options

_WHAT, _WHERE, _TOKEN = "What it may do", "Where", "Its token"


class DryRun(StrEnum):
    NONE = "none"
    CLIENT = "client"
    SERVER = "server"


def _option(flag: str, takes: str | None, panel: str, help: str) -> Any:
    return typer.Option(flag, metavar=takes, rich_help_panel=panel, help=help, show_default=False)


_Words = list[str] | None


def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Of the ManagedToken and its ServiceAccount.")],
    cluster_roles: Annotated[
        _Words, _option("--clusterrole", "NAME", _WHAT, "Bind a ClusterRole. Repeatable.")
    ] = None,
    roles: Annotated[_Words, _option("--role", "NAME", _WHAT, "Bind a Role. Repeatable.")] = None,
    verbs: Annotated[_Words, _option("--verb", "VERBS", _WHAT, "With --resource, as in get,list.")] = None,
    resources: Annotated[
        _Words, _option("--resource", "RESOURCES", _WHAT, "With --verb, as in deployments,pods/log.")
    ] = None,
    resource_names: Annotated[
        _Words, _option("--resource-name", "NAMES", _WHAT, "Only the objects of these names.")
    ] = None,
    namespaces: Annotated[
        _Words, _option("--namespaces", "NAMES", _WHERE, "Grant in these namespaces. Default: in its own.")
    ] = None,
    cluster_wide: Annotated[
        bool, _option("--cluster-wide", None, _WHERE, "Grant on the whole cluster.")
    ] = False,
    cluster: Annotated[
        str | None, _option("--cluster", "NAME", _WHERE, "Make the account on another registered cluster.")
    ] = None,
    span: Annotated[
        str | None, _option("--for", "DURATION", _TOKEN, "End the access after this long, as in 8h or 3d.")
    ] = None,
    until: Annotated[
        str | None, _option("--until", "TIME", _TOKEN, "End it at this time, as in 2030-01-04T17:00:00Z.")
    ] = None,
    lifetime: Annotated[
        str | None,
        _option("--lifetime", "DURATION", _TOKEN, "Of each token. Default: until the access ends, else 24h."),
    ] = None,
    secret_format: Annotated[
        str | None, _option("--format", "argocd|flux", _TOKEN, "Add the Secret keys that this tool reads.")
    ] = None,
    server: Annotated[
        str | None, _option("--server", "URL", _TOKEN, "The API server's address in its kubeconfig.")
    ] = None,
    labels: Annotated[
        _Words, typer.Option("--labels", "-l", metavar="LABELS", help="Its labels, as in team=payments.")
    ] = None,
    dry_run: Annotated[
        DryRun,
        typer.Option(
            metavar="[=client|server]",
            show_default=False,
            help="Create nothing. With server, the cluster checks it.",
        ),
    ] = DryRun.NONE,
    wait: Annotated[bool, typer.Option(help="Wait until the token is ready.", show_default=False)] = True,
    timeout: options.Timeout = "30s",
    namespace: options.Namespace = None,
    output: options.NameOutput = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Create a ManagedToken: a ServiceAccount, its permissions, and a token that is kept alive.

    Exit status: 0 it is ready, 1 it was created and is not ready yet, 2 it could not be created.

    Example: tokenherd create deployer -n ci --verb get,list,patch --resource deployments

    Example: tokenherd create contractor -n shop --clusterrole view --for 8h

    Example: tokenherd create deployer -n ci --clusterrole edit --namespaces dev,prod --dry-run -o yaml
    """
    from functools import partial

    import anyio

    from tokenherd.cli.connect import local_config
    from tokenherd.cli.create.run import Creation
    from tokenherd.cli.create.spec import Request
    from tokenherd.cli.names import parse_managed_token

    namespace, name = parse_managed_token(name, namespace)
    request = Request(
        name=name,
        namespace=namespace,
        labels=options.comma_list(labels),
        cluster_roles=options.comma_list(cluster_roles),
        roles=options.comma_list(roles),
        verbs=options.comma_list(verbs),
        resources=options.comma_list(resources),
        resource_names=options.comma_list(resource_names),
        namespaces=options.comma_list(namespaces),
        cluster_wide=cluster_wide,
        cluster=cluster,
        span=span,
        until=until,
        lifetime=lifetime,
        secret_format=secret_format,
        server=server,
    )
    seconds = options.seconds("--timeout", timeout)
    creation = Creation(request, partial(local_config, kubeconfig, context), dry_run, output, context)
    raise typer.Exit(0 if anyio.run(creation.run, seconds if wait else None) else 1)
