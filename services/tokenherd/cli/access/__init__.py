"""`tokenherd access`"""

from typing import Annotated

import typer

from tokenherd.cli import options
from tokenherd.model.errors import TokenherdError


def access(
    who: Annotated[
        # A list, because the parser would quote a second argument, which may be a token.
        list[str] | None,
        typer.Argument(
            metavar="[ACCOUNT]",
            help="A ServiceAccount as NAME or NAMESPACE/NAME; or secret/NAME or mtok/NAME. "
            "Default: every account with a live token.",
        ),
    ] = None,
    filename: Annotated[
        str | None,
        typer.Option(
            "--filename", "-f", metavar="PATH", help="Ask about the tokens in this file; - is stdin."
        ),
    ] = None,
    within: Annotated[
        str, typer.Option("--in", metavar="NAMESPACE", help="Only what reaches this namespace.")
    ] = "",
    resource: Annotated[
        str,
        typer.Option(
            "--resource", metavar="TYPE", help="Only what reaches this: secrets, pods/exec, deployments.apps."
        ),
    ] = "",
    resource_name: Annotated[
        str, typer.Option(metavar="NAME", help="Only what reaches this object of that resource.")
    ] = "",
    verb: Annotated[str, typer.Option("--verb", metavar="VERB", help="Only this verb, such as get.")] = "",
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace", "-n", metavar="NAME", help="That of ACCOUNT. With none, the same as --in."
        ),
    ] = None,
    all_namespaces: Annotated[
        bool,
        typer.Option("--all-namespaces", "-A", help="Rights in any namespace. It needs no other flag."),
    ] = False,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show what an account or a token can do, or which accounts with live tokens reach something.

    Groups, aggregated roles and anyone's bindings count. No token is presented or printed.

    Exit status: 0 there is such access, 1 there is none, 2 could not answer.

    Example: tokenherd access ci/deployer

    Example: tokenherd access -f deployer.kubeconfig --in prod

    Example: tokenherd access --in prod --resource secrets --verb get

    Example: tokenherd access -A --verb delete
    """
    import anyio

    from tokenherd.cli.access.answer import answer
    from tokenherd.cli.access.table import print_answer
    from tokenherd.cli.connect import local_config
    from tokenherd.cli.output import print_data
    from tokenherd.preflight.rbac.access import Question

    if len(who or ()) + bool(filename) > 1:
        raise TokenherdError("access takes one account, or -f, and never a token: pipe that to -f -")
    if resource_name and not resource:
        raise TokenherdError("--resource-name needs --resource")
    if not (who or within or all_namespaces):
        within = namespace or ""
    if not (who or filename or within or resource or all_namespaces):
        raise TokenherdError("name an account, or ask who reaches something with --in, --resource or -A")
    question = Question(within, resource, resource_name, verb.lower())
    config = local_config(kubeconfig, context)
    found = anyio.run(answer, config, who[0] if who else None, namespace, filename, question)
    if output.is_data:
        print_data(found, output)
    else:
        print_answer(found, question, is_search=not (who or filename))
    raise typer.Exit(0 if any(each.has_access for each in found.accounts) else 2 if found.skipped else 1)
