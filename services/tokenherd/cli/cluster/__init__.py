"""`tokenherd cluster add`, `list` and `remove`"""

from typing import Annotated

import typer

from tokenherd.cli import options
from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL, is_dns_label
from tokenherd.model.settings import Settings

app = typer.Typer(
    help="Add, list and remove the other clusters that this one issues tokens for.",
    epilog="Example: tokenherd cluster add edge --remote-kubeconfig edge.yaml",
)

ClusterName = Annotated[str, typer.Argument(metavar="NAME", help="The cluster's name, as in spec.cluster.")]
RemoteKubeconfig = Annotated[
    str | None,
    typer.Option(
        "--remote-kubeconfig",
        metavar="PATH",
        help="An administrator's kubeconfig for that cluster. Its credential is never stored.",
    ),
]
RemoteContext = Annotated[
    str | None,
    typer.Option(
        "--remote-context",
        metavar="NAME",
        help="That cluster's context, in --remote-kubeconfig or else in the hub's kubeconfig.",
    ),
]
HubName = Annotated[
    str | None,
    typer.Option(
        "--name", envvar="TOKENHERD_NAME", metavar="NAME", help="The installation. Default: ask the hub."
    ),
]
HubNamespace = Annotated[
    str,
    typer.Option(
        "--own-namespace",
        envvar="TOKENHERD_NAMESPACE",
        metavar="NAME",
        help="tokenherd's namespace on the hub.",
    ),
]


@app.command()
def add(
    cluster: ClusterName,
    remote_kubeconfig: RemoteKubeconfig = None,
    remote_context: RemoteContext = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A label for selectors. KEY- takes one off. Repeatable."),
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where the hub reaches it. Default: the kubeconfig's address."),
    ] = None,
    certificate_authority: Annotated[
        str | None, typer.Option(metavar="PATH", help="The CA of --server. Default: the kubeconfig's.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="The cluster or the hub was rebuilt: let the new one take over.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the manifests for both clusters, and change nothing.")
    ] = False,
    timeout: options.Timeout = "60s",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    name: HubName = None,
    own_namespace: HubNamespace = "tokenherd",
) -> None:
    """Give tokenherd an account on another cluster, register it here, and wait until it is served.

    Run it again to change labels, or to mend a credential that has lapsed.

    Exit status: 0 it is served, 1 not yet, 2 could not answer.

    Example: tokenherd cluster add edge --remote-kubeconfig edge.yaml --label env=prod
    """
    import anyio

    from tokenherd.cli.cluster.add import Joining, add_cluster, given_endpoint, parse_labels, print_manifests
    from tokenherd.cli.cluster.connect import remote_config

    settings = _settings(kubeconfig, context, name, own_namespace)
    _check_name(cluster)
    labels, seconds = parse_labels(options.comma_list(label)), options.seconds("--timeout", timeout)
    admin = remote_config(remote_kubeconfig, remote_context, kubeconfig)
    joining = Joining(cluster, admin, labels, given_endpoint(admin, server, certificate_authority), replace)
    if dry_run:
        return anyio.run(print_manifests, settings, joining)
    raise typer.Exit(0 if anyio.run(add_cluster, settings, joining, seconds) else 1)


@app.command("list")
def list_clusters(
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    nats: options.NatsToRead = None,
    name: HubName = None,
    own_namespace: HubNamespace = "tokenherd",
    cluster: options.Clusters = None,
) -> None:
    """Show each cluster's labels, version, health, owners, credential and waiting clean-ups.

    Example: tokenherd cluster list -o json
    """
    import anyio

    from tokenherd.cli.cluster.listing import print_clusters

    anyio.run(print_clusters, _settings(kubeconfig, context, name, own_namespace, cluster), nats, output)


@app.command()
def remove(
    cluster: ClusterName,
    remote_kubeconfig: RemoteKubeconfig = None,
    remote_context: RemoteContext = None,
    forget: Annotated[
        bool, typer.Option("--forget", help="The cluster no longer exists: remove it from the hub alone.")
    ] = False,
    yes: options.Yes = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would go, and change nothing.")
    ] = False,
    timeout: options.Timeout = "30s",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    name: HubName = None,
    own_namespace: HubNamespace = "tokenherd",
) -> None:
    """Delete a cluster's ManagedTokens, kill their tokens, and leave nothing of tokenherd on it.

    Exit status: 0 it is removed, 1 something is left, 2 could not answer.

    Example: tokenherd cluster remove edge --remote-kubeconfig edge.yaml --yes
    """
    import anyio

    from tokenherd.cli.cluster.connect import remote_config
    from tokenherd.cli.cluster.remove import Leaving, remove_cluster

    settings = _settings(kubeconfig, context, name, own_namespace)
    _check_name(cluster)
    if forget == bool(remote_kubeconfig or remote_context):
        raise TokenherdError(
            "give either --remote-kubeconfig, to clean the cluster up, or --forget, if it no longer exists"
        )
    admin = None if forget else remote_config(remote_kubeconfig, remote_context, kubeconfig)
    leaving = Leaving(cluster, admin, yes, dry_run, options.seconds("--timeout", timeout))
    raise typer.Exit(0 if anyio.run(remove_cluster, settings, leaving) else 1)


def _settings(
    kubeconfig: str | None,
    context: str | None,
    name: str | None,
    namespace: str,
    files: list[str] | None = None,
) -> Settings:
    return options.installation_settings(kubeconfig, context, name, None, files, namespace or "tokenherd")


def _check_name(cluster: str) -> None:
    if cluster == LOCAL:
        raise TokenherdError(f"{LOCAL} is the name of the hub itself")
    if not is_dns_label(cluster):
        raise TokenherdError(
            f"a cluster's name is up to 63 lower-case letters, digits and '-', not {cluster!r}"
        )
