"""The list of commands. Each imports its client libraries when it runs, so `--help` is quick."""

from typing import Annotated

import typer

from tokenherd.cli import audit, cluster, control, services
from tokenherd.cli.access import access
from tokenherd.cli.adopt import adopt, retire
from tokenherd.cli.check import check
from tokenherd.cli.completion import completion
from tokenherd.cli.create import CreateCommand, create
from tokenherd.cli.delivery import kubeconfig, sync, token
from tokenherd.cli.doctor import doctor
from tokenherd.cli.group import Commands
from tokenherd.cli.nats_passwords import nats_passwords
from tokenherd.cli.plan import plan
from tokenherd.cli.preflight import ManyPathsCommand, preflight
from tokenherd.cli.scan import scan
from tokenherd.cli.services.forward import forward
from tokenherd.cli.services.scanner import scanner
from tokenherd.cli.services.webhook import webhook
from tokenherd.cli.simple import crds, demo, sandbox
from tokenherd.cli.status import status
from tokenherd.cli.usage import collector, trim, usage

app = typer.Typer(
    cls=Commands,
    help="Keeps Kubernetes ServiceAccounts, their RBAC and their tokens correct.",
    epilog="Example: tokenherd create deployer -n ci --clusterrole edit",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, about in services.HELP.items():
    app.command(name, help=about)(services.serve)
app.command()(forward)
app.command()(status)
app.command("rotate")(control.rotate)
app.command("revoke")(control.revoke)
app.command("disable")(control.disable)
app.command("enable")(control.enable)
app.command()(audit.history)
app.command()(audit.audit)
app.command()(check)
app.command()(adopt)
app.command()(retire)
app.command()(access)
app.command()(doctor)
app.command(cls=CreateCommand)(create)
app.command()(kubeconfig)
app.command()(token)
app.command()(sync)
app.command()(completion)
app.command(cls=ManyPathsCommand)(preflight)
app.add_typer(cluster.app, name="cluster")
app.command(cls=ManyPathsCommand)(scan)
app.command()(scanner)
app.command(cls=ManyPathsCommand)(usage)
app.command(cls=ManyPathsCommand)(trim)
app.command()(collector)
app.command()(crds)
app.command()(webhook)
app.command()(plan)
app.command()(sandbox)
app.command()(demo)
app.command(hidden=True)(nats_passwords)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"tokenherd {version('tokenherd')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
