"""`tokenherd check`"""

from typing import Annotated

import typer

from tokenherd.cli import options


def check(
    what: Annotated[
        # A list, because the parser would quote a second argument, which may be a token.
        list[str] | None,
        typer.Argument(
            metavar="FILE | SECRET",
            help="A token's or kubeconfig's file, a Secret's name or mtok/NAME. Default: standard input.",
        ),
    ] = None,
    audience: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Ask whether it is good for this audience, not the API server."),
    ] = None,
    its_context: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The context to check in that kubeconfig. Default: its current one."
        ),
    ] = None,
    present: Annotated[
        bool, typer.Option("--present", help="Try a legacy token too, though that marks it as used today.")
    ] = False,
    namespace: options.Namespace = None,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Say whether a token works and, if not, why. It need not be tokenherd's, and is never printed.

    Exit status: 0 it works, 1 it is dead, 2 could not answer.

    Example: tokenherd check secret/deployer-token -n ci

    Example: kubectl create token default | tokenherd check
    """
    from tokenherd.cli.check.run import diagnose_input, print_diagnosis
    from tokenherd.cli.output import print_data

    diagnosis = diagnose_input(
        what or [], audience, its_context, namespace, kubeconfig, context, present=present
    )
    if output.is_data:
        print_data(diagnosis, output)
    else:
        print_diagnosis(diagnosis)
    raise typer.Exit(0 if diagnosis.works else 1)
