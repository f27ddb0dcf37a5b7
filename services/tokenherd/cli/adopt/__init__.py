"""`tokenherd adopt` and `retire`"""

from typing import TYPE_CHECKING, Annotated

import typer

from tokenherd.cli import options
from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL, is_object_name

if TYPE_CHECKING:
    from tokenherd.kube.auth.credentials import ConnectionConfig
    from tokenherd.search.target import Target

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

    from tokenherd.cli.adopt.adoption import Refusal, Request, plan_adoption
    from tokenherd.cli.adopt.printing import print_adoption
    from tokenherd.cli.connect import local_config
    from tokenherd.cli.names import parse_secret
    from tokenherd.cli.output import Styled, print_line

    seconds = int(options.lifetime(lifetime)) if lifetime else None
    if name and not is_object_name(name):
        raise TokenherdError("--name must be lower-case letters, digits, '-' and '.'")
    config = local_config(kubeconfig, context)
    ref = parse_secret(secret, namespace, config.namespace)
    request = Request(ref, name or ref.name, options.comma_list(key), restart, seconds)
    try:
        adoption = anyio.run(plan_adoption, _targets(config, cluster, None), request)
    except Refusal as why:
        print_line(Styled(f"{ref} {why}.", "red"), err=True)
        raise typer.Exit(1) from None
    print_adoption(adoption, output)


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

    from tokenherd.cli.adopt.printing import print_retirement
    from tokenherd.cli.adopt.retirement import Search, retire_token, revive_token
    from tokenherd.cli.connect import local_config
    from tokenherd.cli.names import parse_secret
    from tokenherd.cli.output import print_data
    from tokenherd.cli.usage.last_use import nats_at_hand
    from tokenherd.search.target import ALL_NAMESPACES

    search = Search(min(options.span("--idle", idle), 10**9), filename or [], nats_at_hand(nats, name))
    config = local_config(kubeconfig, context)
    ref = parse_secret(secret, namespace, config.namespace)
    if undo:
        result = anyio.run(revive_token, config, ref, dry_run)
    else:
        result = anyio.run(
            retire_token, _targets(config, cluster, ALL_NAMESPACES), ref, search, force, dry_run
        )
    if output.is_data:
        print_data(result, output)
    else:
        print_retirement(result, ref)
    raise typer.Exit(0 if result.outcome != "refused" else 1 if result.obstacles else 2)


def _targets(local: "ConnectionConfig", clusters: list[str] | None, namespace: str | None) -> list["Target"]:
    from tokenherd.kube.auth.kubeconfig import load_config
    from tokenherd.search.target import Target

    others = {name: load_config(path) for name, path in options.cluster_paths(clusters).items()}
    return [Target(name, config, namespace) for name, config in {LOCAL: local, **others}.items()]
