"""The list of commands. Each imports its client libraries when it runs, so `--help` is quick."""

from importlib import import_module
from typing import Annotated

import typer

from tokenherd.cli.group import Commands, add_cluster_options

SERVICES = "Run the services"
# By heading in `tokenherd --help`, each command and where it is defined under cli/. The last are hidden.
TASKS: dict[str | None, dict[str, str]] = {
    "Get a token and use it": {
        "create": "create:create",
        "kubeconfig": "delivery:kubeconfig",
        "token": "delivery:token",
        "sync": "delivery:sync",
    },
    "See what is going on": {
        "status": "status:status",
        "check": "check:check",
        "history": "audit:history",
        "audit": "audit:audit",
        "doctor": "doctor:doctor",
    },
    "Replace or kill tokens": {
        "rotate": "control:rotate",
        "revoke": "control:revoke",
        "disable": "control:disable",
        "enable": "control:enable",
    },
    "Find and take over old tokens": {"scan": "scan:scan", "adopt": "adopt:adopt", "retire": "adopt:retire"},
    "Check permissions": {
        "access": "access:access",
        "usage": "usage:usage",
        "trim": "usage:trim",
        "preflight": "preflight:preflight",
    },
    "Install and try": {
        "crds": "crds:crds",
        "plan": "plan:plan",
        "cluster": "cluster:app",
        "sandbox": "sandbox:sandbox",
        "demo": "sandbox:demo",
        "completion": "completion:completion",
    },
    SERVICES: {
        "run": "services:serve",
        "watcher": "services:serve",
        "reconciler": "services:serve",
        "webhook": "services.webhook:webhook",
        "scanner": "services.scanner:scanner",
        "collector": "services.collector:collector",
        "forward": "services.forward:forward",
    },
    None: {"nats-passwords": "chart.passwords:nats_passwords"},
}


def root_command(first_word: str = "") -> Commands:
    """If the word names a command, only that one is loaded. Loading all would delay a service's start."""
    listed = {name: (task, place) for task, commands in TASKS.items() for name, place in commands.items()}
    chosen = {first_word: listed[first_word]} if first_word in listed else listed
    app = typer.Typer(
        cls=Commands,
        callback=_options,
        help="Keeps Kubernetes ServiceAccounts, their RBAC and their tokens correct.",
        epilog="Example: tokenherd create deployer -n ci --clusterrole edit",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, (task, place) in chosen.items():
        _register(app, name, task, place)
    root = typer.main.get_command(app)
    assert isinstance(root, Commands)
    root.commands = {name: root.commands[name] for name in chosen}  # typer puts groups last.
    for name, command in root.commands.items():
        add_cluster_options(command, impersonate=name not in TASKS[SERVICES])
    return root


def _register(app: typer.Typer, name: str, task: str | None, place: str) -> None:
    path, _, attribute = place.partition(":")
    module = vars(import_module(f"tokenherd.cli.{path}"))
    if isinstance(command := module[attribute], typer.Typer):
        app.add_typer(command, name=name, rich_help_panel=task)
    else:
        about = module.get("HELP", {}).get(name)  # For a function that serves several commands.
        app.command(name, help=about, rich_help_panel=task, hidden=task is None)(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"tokenherd {version('tokenherd')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
