"""`tokenherd usage` and `trim`"""

from typing import Annotated

import typer

from tokenherd.cli import completion, options
from tokenherd.model.errors import TokenherdError
from tokenherd.model.permissions import ACCOUNT_PREFIX
from tokenherd.model.refs import LOCAL, is_dns_label

_LOGS = "Audit logs: files or folders, gzipped or not; - is standard input."

Since = Annotated[
    str | None, typer.Option(metavar="TIME", help=f"Only requests from then on. {options.TIMES}")
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Only requests up to then.")]


def usage(
    files: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="LOG...", help=f"{_LOGS} Default: what NATS has collected."),
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(
            "--token-id",
            "--token",
            metavar="ID",
            help="One token and what it did: its id, or a legacy token's Secret.",
        ),
    ] = None,
    service_account: Annotated[
        str | None,
        typer.Option(
            "--service-account", "--account", metavar="NAMESPACE/NAME", help="One account and what it did."
        ),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="The accounts'. Default: all.")
    ] = None,
    all_namespaces: options.AllNamespaces = False,
    since: Since = None,
    until: Until = None,
    publish: Annotated[
        bool, typer.Option("--publish", help="Also put the logs' usage in NATS, as the collector does.")
    ] = False,
    output: options.Output = options.Format.TABLE,
    cluster_name: options.LoggedCluster = LOCAL,
    nats: options.NatsToRead = None,
    name: options.Name = None,
    own_namespace: options.ChartNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show which token did what, and from where, by the API server's audit log. With -f it needs no cluster.

    Exit status: 0 fine, 2 could not answer.

    Example: tokenherd usage -f /var/log/kubernetes/audit/

    Example: tokenherd usage -f audit.log.gz --token-id 0f8a6c1e-5b7d-4e0a-9c3f-2d1b8e7a6f50

    Example: tokenherd usage --service-account ci/deployer --since 7d
    """
    from tokenherd.cli.usage.files import Logs
    from tokenherd.cli.usage.table import print_report
    from tokenherd.cli.usage.workers import tallying
    from tokenherd.usage.report import report_of
    from tokenherd.usage.tally import EARLIEST, LATEST, Selection

    within = "" if all_namespaces else namespace or ""
    within, account = _account(service_account, within) if service_account is not None else (within, "")
    if publish and (not files or token or within):
        raise TokenherdError("--publish needs -f, and takes no token or account: it publishes all of a log")
    selection = Selection(
        token=_token(token),
        namespace=within,
        account=account,
        since=options.instant("--since", since) or EARLIEST,
        until=options.instant("--until", until) or LATEST,
    )
    if selection.since > selection.until:
        raise TokenherdError("--since is later than --until")
    logs = Logs(files) if files else None
    with tallying(selection, None if publish else logs) as tally:
        if logs and not publish:
            report = report_of(tally, logs.skipped, logs.warnings)
        else:
            from tokenherd.cli.chart.nats import NatsOptions
            from tokenherd.cli.usage.stream import report_with_nats

            given = NatsOptions(nats, name, kubeconfig, context, own_namespace)
            report = report_with_nats(given, options.cluster_name(cluster_name), tally, logs)
    print_report(report, tally, output)


def trim(
    files: Annotated[list[str], typer.Option("--filename", "-f", metavar="LOG...", help=_LOGS)],
    managed_token: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help=options.MANAGED_TOKEN, autocompletion=completion.managed_tokens),
    ] = None,
    service_account: Annotated[
        str | None,
        typer.Option("--service-account", metavar="NAMESPACE/NAME", help="In place of a ManagedToken."),
    ] = None,
    any_name: Annotated[
        bool,
        typer.Option("--any-name", help="Do not limit rules to the names of the objects that were used."),
    ] = False,
    since: Since = None,
    until: Until = None,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Print the RBAC that allows just what an account used, by an audit log. It applies nothing.

    For a ManagedToken it prints the new rules and bindings, as a merge patch. With a cluster at hand,
    it lists the rights that would go on standard error.

    Exit status: 0 fine, 1 the account is not in the log, 2 could not answer.

    Example: tokenherd trim --service-account ci/deployer -f audit.log

    Example: tokenherd trim deployer -n ci -f audit.log > trimmed.yaml
    """
    from tokenherd.cli.names import parse_managed_token
    from tokenherd.cli.usage.files import Logs
    from tokenherd.cli.usage.trimming import Trim
    from tokenherd.usage.tally import EARLIEST, LATEST, Selection

    if (managed_token is None) == (service_account is None):
        raise TokenherdError(
            "give either a ManagedToken's name, before -f, or --service-account NAMESPACE/NAME"
        )
    times = Selection(
        since=options.instant("--since", since) or EARLIEST, until=options.instant("--until", until) or LATEST
    )
    command = Trim(Logs(files), times, any_name, kubeconfig, context)
    if managed_token is None:
        found = command.of_account(*_account(service_account or "", namespace or ""))
    else:
        found = command.of_managed_token(*parse_managed_token(managed_token, namespace))
    raise typer.Exit(0 if found else 1)


def _account(text: str, namespace: str) -> tuple[str, str]:
    """Also as a log has it: system:serviceaccount:NAMESPACE:NAME."""
    *before, name = text.removeprefix(ACCOUNT_PREFIX).replace(":", "/").split("/")
    if len(before) > 1 or not (name and is_dns_label(within := before[0] if before else namespace)):
        raise TokenherdError("--service-account must be NAMESPACE/NAME")
    return within, name


def _token(text: str | None) -> str:
    from tokenherd.cli.names import token_id_in

    if text and text.startswith("eyJ"):
        raise TokenherdError("--token-id takes a token's id, not the token; tokenherd check shows the id")
    is_name = text and text.replace(".", "").replace("-", "").isalnum()
    return (text if is_name else token_id_in(text)) or ""
