"""`tokenherd status`"""

from typing import Annotated

import typer

from tokenherd.cli import options


def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep running, and show changes.")] = False,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    source: options.Sources = None,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    name: options.Name = None,
) -> None:
    """Show every owner, its token's remaining life and what is wrong, worst first. It needs only the cluster.

    Exit status: 0 all are ready, 1 some are not, 2 could not answer.

    Example: tokenherd status -A
    """
    settings = options.installation_settings(kubeconfig, context, name, source, None, None)
    import anyio

    from tokenherd.cli.status.run import print_status
    from tokenherd.kube.auth.kubeconfig import load_config

    where = "" if all_namespaces else namespace or load_config(kubeconfig, context).namespace
    ready = anyio.run(print_status, settings, where, watch, output is options.Format.JSON)
    raise typer.Exit(0 if ready else 1)
