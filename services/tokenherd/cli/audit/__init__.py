"""`tokenherd audit` and `history`"""

from functools import partial
from typing import Annotated

import typer

from tokenherd.cli import completion, options
from tokenherd.model.errors import TokenherdError


def audit(
    credential: Annotated[
        str | None, typer.Argument(metavar="JTI=ID", help="The same as --token-id.", show_default=False)
    ] = None,
    types: options.EventTypes = None,
    namespace: options.OwnersNamespace = None,
    all_namespaces: options.AllNamespaces = False,
    owner: Annotated[
        str | None, typer.Option(metavar="[KIND/]NAME", help="Only the events of this owner.")
    ] = None,
    token_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="One token's events and its status. An API audit log line will do."),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=options.TIMES)] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", "--watch", "-w", help="Go on with new events.")
    ] = False,
    output: options.Output = options.Format.TABLE,
    nats: options.NatsToRead = None,
    name: options.Name = None,
    own_namespace: options.ChartNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Print the audit events that NATS has kept, oldest first. With -o json, one a line.

    Exit status: 0 fine, 1 the token id is in no event, 2 could not answer.

    Example: tokenherd audit --type token.invalidated --since 24h

    Example: tokenherd audit JTI=0f8a6c1e-5b7d-4e0a-9c3f-2d1b8e7a6f50
    """
    from tokenherd.cli.audit.events import EventPrinter
    from tokenherd.cli.chart.nats import NatsOptions
    from tokenherd.cli.names import parse_owner, token_id_in
    from tokenherd.model.events.filter import EventFilter

    if credential and token_id:
        raise TokenherdError("give the token id once: as the argument, or with --token-id")
    within = None if all_namespaces else namespace or None
    named = EventFilter(namespace=within) if owner is None else parse_owner(owner, within)
    printer = EventPrinter(
        nats=NatsOptions(nats, name, kubeconfig, context, own_namespace),
        selection=EventFilter(
            types=options.comma_list(types), namespace=named.namespace, kind=named.kind, name=named.name
        ),
        token_id=token_id_in(token_id if credential is None else credential),
        since=options.instant("--since", since),
        follow=follow,
        output=output,
    )
    raise typer.Exit(0 if printer.run() else 1)


def history(
    owner: Annotated[
        str,
        typer.Argument(
            metavar="[KIND/]NAME",
            help="A ManagedToken or another owner. It may be deleted.",
            autocompletion=completion.managed_tokens,
        ),
    ],
    at: Annotated[str | None, typer.Option(metavar="TIME", help=f"As it was then. {options.TIMES}")] = None,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    output: options.Output = options.Format.TABLE,
    nats: options.NatsToRead = None,
    name: options.Name = None,
    own_namespace: options.ChartNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show one owner's audit events, and the ServiceAccount, grants and tokens that they add up to.

    If the kubeconfig leads to the cluster, it says where the cluster differs from the events.

    Exit status: 0 fine, 1 there is no record of it, 2 could not answer.

    Example: tokenherd history deployer -n ci --at 2027-01-02T15:04:05Z
    """
    import anyio

    from tokenherd.cli.audit.owner_history import print_history
    from tokenherd.cli.chart.nats import NatsOptions
    from tokenherd.cli.connect import local_config
    from tokenherd.cli.names import parse_owner
    from tokenherd.model.events.filter import EventFilter

    named = parse_owner(owner, None if all_namespaces else namespace)
    printing = partial(
        print_history,
        NatsOptions(nats, name, kubeconfig, context, own_namespace),
        EventFilter(kind=named.kind, name=named.name),
        named.namespace or (None if all_namespaces else _context_namespace(kubeconfig, context)),
        options.instant("--at", at),
        partial(local_config, kubeconfig, context),
        output=output,
    )
    raise typer.Exit(0 if anyio.run(printing) else 1)


def _context_namespace(kubeconfig: str | None, context: str | None) -> str:
    """`history` works without a cluster, so a missing kubeconfig is an error only if one was named."""
    from tokenherd.cli.connect import local_config

    try:
        return local_config(kubeconfig, context).namespace
    except TokenherdError:
        if kubeconfig or context:
            raise
        return "default"
