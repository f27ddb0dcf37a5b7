"""`tokenherd scan`"""

from typing import Annotated

import typer

from tokenherd.cli import options
from tokenherd.cli.options import Format


def scan(
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="PATH...",
            help="Search these files and folders too; - is standard input.",
        ),
    ] = None,
    output: Annotated[
        Format, options.output_option(Format.JSON, Format.YAML, Format.WIDE, Format.HTML)
    ] = Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: Annotated[
        list[str] | None,
        typer.Option(
            "--context",
            metavar="NAME",
            help="The kubeconfig's context. Repeat it to search several clusters. Default: its current one.",
        ),
    ] = None,
    cluster: Annotated[
        list[str] | None,
        typer.Option(
            "--cluster",
            envvar="TOKENHERD_CLUSTERS",
            metavar="NAME=KUBECONFIG",
            help="Another cluster, on which its tokens are judged. It is not searched. Repeatable.",
        ),
    ] = None,
    nats: options.UsageNats = None,
    name: options.Name = None,
) -> None:
    """Find the tokens in Secrets, ConfigMaps and files, and say which are dead or dangerous.

    It needs only a kubeconfig. It writes nothing, presents no token and prints none.

    Exit status: 0 fine, 1 a dead token is held, 2 could not look, or not at everything.

    Example: tokenherd scan -A

    Example: tokenherd scan -n argocd --cluster edge=edge.kubeconfig -f ./deploy

    Example: tokenherd scan -A -o html > tokens.html
    """
    from tokenherd.cli.scan.run import Scope, exit_status, print_report, run_scan
    from tokenherd.cli.usage.last_use import nats_at_hand

    scope = Scope(
        kubeconfig=kubeconfig,
        contexts=list(dict.fromkeys(context or ())),
        others=options.cluster_paths(cluster),
        namespace="" if all_namespaces else namespace or None,
        files=files or [],
        usage_at=nats_at_hand(nats, name),
    )
    report = run_scan(scope)
    print_report(report, output)
    raise typer.Exit(exit_status(report))
