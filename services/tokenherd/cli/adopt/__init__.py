"""`tokenherd adopt` and `retire`"""

from typing import Annotated

import typer

from tokenherd.cli import options
from tokenherd.model.errors import TokenherdError

_Secret = Annotated[
    str, typer.Argument(metavar="SECRET", help="The Secret: NAME, NAMESPACE/NAME or secret/NAME.")
]


def adopt(
    secret: _Secret,
    namespace: options.Namespace = None,
    key: Annotated[
        list[str] | None,
        typer.Option(
            "--key", metavar="KEY", help="A key with the token: repeat it. Default: all that have one."
        ),
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Put the workloads that use the Secret under `restart`.")
    ] = False,
    lifetime: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long each new token lives. Default: 24h.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The ManagedToken's. Default: the Secret's.")
    ] = None,
    cluster: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=KUBECONFIG", help="The cluster that the token is for, by its name in tokenherd."
        ),
    ] = None,
    output: options.Output = options.Format.YAML,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Print the ManagedToken that takes over an existing Secret in place, and renews the token inside it.

    It changes nothing itself, and prints no token. Exit status: 0 fine, 1 the Secret cannot be adopted, 2
    could not answer.

    Example: tokenherd adopt runner-kubeconfig -n ci --restart | kubectl apply -f -

    Example: tokenherd adopt cluster-prod -n argocd --cluster prod=prod.kubeconfig
    """
    import anyio

    from tokenherd.cli.adopt.adoption import Request, print_adoption
    from tokenherd.cli.connect import local_config
    from tokenherd.cli.names import parse_secret
    from tokenherd.model.text.times import parse_span

    with options.parsing("--lifetime"):
        seconds = int(parse_span(lifetime)) if lifetime else None
    if seconds is not None and not 600 <= seconds <= 8760 * 3600:
        raise TokenherdError("--lifetime must be from 10m to 365d")
    config = local_config(kubeconfig, context)
    ref = parse_secret(secret, namespace, config.namespace)
    request = Request(ref, name or ref.name, options.comma_list(key), restart, seconds)
    raise typer.Exit(
        0 if anyio.run(print_adoption, config, options.cluster_paths(cluster), request, output) else 1
    )


def retire(
    secret: _Secret,
    namespace: options.Namespace = None,
    force: Annotated[bool, typer.Option("--force", help="Retire it whatever may still need it.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Revive a retired token.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would happen.")] = False,
    idle: Annotated[
        str, typer.Option(metavar="DURATION", help="How long it must have been unused. 0 does not ask.")
    ] = "30d",
    filename: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="PATH", help="A file or folder to search for copies too."),
    ] = None,
    cluster: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=KUBECONFIG", help="Another cluster to search for copies too."),
    ] = None,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    nats: options.UsageNats = None,
    name: options.Name = None,
) -> None:
    """End a legacy token, in a way that can be undone. It refuses while anything may still need the token.

    Exit status: 0 done, 1 a copy exists, a pod mounts it or it was used lately, 2 could not look everywhere.

    Example: tokenherd retire deployer-token -n ci

    Example: tokenherd retire deployer-token -n ci --undo
    """
    import anyio

    from tokenherd.cli.adopt.retirement import Search, print_retirement, retire_token, revive_token
    from tokenherd.cli.connect import local_config
    from tokenherd.cli.names import parse_secret
    from tokenherd.cli.usage.last_use import nats_at_hand
    from tokenherd.model.text.times import parse_span

    with options.parsing("--idle"):
        search = Search(
            min(parse_span(idle), 10**9),
            filename or [],
            options.cluster_paths(cluster),
            nats_at_hand(nats, name),
        )
    config = local_config(kubeconfig, context)
    ref = parse_secret(secret, namespace, config.namespace)
    if undo:
        result = anyio.run(revive_token, config, ref, dry_run)
    else:
        result = anyio.run(retire_token, config, ref, search, force, dry_run)
    print_retirement(result, ref, output)
    raise typer.Exit(0 if result.outcome != "refused" else 1 if result.obstacles else 2)
