"""What all commands have in common with kubectl's, so that none has to repeat it."""

from collections.abc import Iterator
from typing import Any

import typer
from typer.core import TyperArgument, TyperGroup, TyperOption

from tokenherd.cli import options

SERVICES = "Run the services"
# The headings of `tokenherd --help`, and the order under each.
TASKS = {
    "Get a token and use it": ("create", "kubeconfig", "token", "sync"),
    "See what is going on": ("status", "check", "history", "audit", "doctor"),
    "Replace or kill tokens": ("rotate", "revoke", "disable", "enable"),
    "Find and take over old tokens": ("scan", "adopt", "retire"),
    "Check permissions": ("access", "usage", "trim", "preflight"),
    "Install and try": ("crds", "plan", "cluster", "sandbox", "demo", "completion"),
    SERVICES: ("run", "watcher", "reconciler", "webhook", "scanner", "collector", "forward"),
}
CLUSTER_PANEL = "Reaching the cluster"
_CLUSTER_FLAGS = ("--kubeconfig", "--context", "--as", "--as-group", "--as-uid")
_GLOBAL_FLAGS = ("-n", "--namespace", *_CLUSTER_FLAGS)


class Commands(TyperGroup):
    """Lists commands by task, gives them `--as`, and takes arguments in the forms that kubectl does."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        task_of = {name: task for task, names in TASKS.items() for name in names}
        self.commands = {name: self.commands[name] for name in task_of if name in self.commands} | dict(
            self.commands
        )
        for name, command in self.commands.items():
            vars(command)["rich_help_panel"] = task_of.get(name)
        impersonation = typer.Typer(add_completion=False)
        impersonation.command()(options.impersonation)
        extra = typer.main.get_command(impersonation).params
        for (name, *_), command in leaves(self):
            flags = {flag for each in command.params for flag in each.opts}
            if "--context" in flags and "--as" not in flags and task_of.get(name) != SERVICES:
                command.params.extend(extra)
            for each in command.params:
                if each.opts[0] in _CLUSTER_FLAGS:
                    each.rich_help_panel = CLUSTER_PANEL

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """As in kubectl: `-n ci` before the command, `KIND NAME` for `KIND/NAME`, and `--dry-run=client`."""
        rest, early, path = list(args), list[str](), list[str]()
        command: Any = self
        while rest and isinstance(command, TyperGroup):
            if rest[0] in command.commands:
                command = command.commands[rest[0]]
                path.append(rest.pop(0))
            elif rest[0].partition("=")[0] in _GLOBAL_FLAGS:
                count = 1 if "=" in rest[0] else 2
                early, rest = early + rest[:count], rest[count:]
            else:
                break
        if isinstance(command, TyperGroup):
            return super().parse_args(ctx, [*path, *rest] if rest else args)
        if any("--dry-run" in each.opts and each.is_flag for each in command.params):
            rest = ["--dry-run" if word == "--dry-run=client" else word for word in rest]
        return super().parse_args(ctx, [*path, *_kind_joined_to_name(command, [*early, *rest])])


def leaves(group: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each command that can be run, with the words that name it."""
    for name, command in group.commands.items():
        if isinstance(command, TyperGroup):
            yield from leaves(command, (*path, name))
        else:
            yield (*path, name), command


def _kind_joined_to_name(command: Any, args: list[str]) -> list[str]:
    first = next((each for each in command.params if isinstance(each, TyperArgument)), None)
    if first is None or not any(word in (first.metavar or "") for word in ("NAME", "SECRET", "ACCOUNT")):
        return args
    with_value = {
        flag
        for each in command.params
        if isinstance(each, TyperOption) and not each.is_flag
        for flag in each.opts
    }
    places, is_value = [], False
    for place, word in enumerate(args[: args.index("--")] if "--" in args else args):
        if not (is_value or word.startswith("-")):
            places.append(place)
        is_value = not is_value and word in with_value
    if len(places) < 2 or "/" in args[places[0]]:
        return args
    from tokenherd.model.events.filter import owner_kind

    joined, kind = list(args), args[places[0]]
    if owner_kind(kind) or kind.lower() in ("secret", "secrets"):
        joined[places[0]] = f"{kind}/{joined.pop(places[1])}"
    return joined
