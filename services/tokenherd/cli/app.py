"""The list of commands. Each imports its client libraries when it runs, so `--help` is quick."""

import typer

app = typer.Typer(
    help="Keeps Kubernetes ServiceAccounts, their RBAC and their tokens correct.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
