"""`tokenherd status`"""

from typing import Annotated

import typer

from tokenherd.cli import completion, options


def status(
    owner: Annotated[
        str | None,
        typer.Argument(
            metavar="[KIND/]NAME", help="Only this owner.", autocompletion=completion.managed_tokens
        ),
    ] = None,
    selector: options.Selector = None,
    watch: options.Watch = False,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    source: options.Sources = None,
    output: options.ListOutput = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    name: options.Name = None,
    nats: options.UsageNats = None,
) -> None:
    """Show every owner, its token's remaining life and what is wrong, worst first. It needs only the cluster.

    Exit status: 0 all are ready, disabled or ended, 1 some are not, 2 could not answer.

    Example: tokenherd status -A

    Example: tokenherd status -l team=payments -o wide --watch
    """
    settings = options.installation_settings(kubeconfig, context, name, source, None, None)
    import anyio

    from tokenherd.cli.connect import local_config
    from tokenherd.cli.names import is_managed_token_kind, parse_owner
    from tokenherd.cli.status.run import Query, print_status
    from tokenherd.cli.usage.last_use import nats_at_hand
    from tokenherd.model.events.filter import EventFilter

    within = None if all_namespaces else namespace or local_config(kubeconfig, context).namespace
    if owner is None or is_managed_token_kind(owner):
        named = EventFilter(kind=owner, namespace=within)
    else:
        named = parse_owner(owner, within)
    usage_at = nats_at_hand(nats, name) if output is options.Format.WIDE else None
    ready = anyio.run(print_status, settings, Query(named, selector or "", usage_at), watch, output)
    raise typer.Exit(0 if ready else 1)
