"""What all commands have in common with kubectl's, so that none has to repeat it."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import typer
from typer.core import TyperArgument, TyperGroup, TyperOption

from tokenherd.cli import options

CLUSTER_PANEL = "Reaching the cluster"
_CLUSTER_FLAGS = ("--kubeconfig", "--context", "--as", "--as-group", "--as-uid")
_GLOBAL_FLAGS = ("-n", "--namespace", *_CLUSTER_FLAGS)


class Commands(TyperGroup):
    """Takes arguments in the forms that kubectl does, and paths as a shell expands them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The flags that choose the namespace, the cluster and the user may come before the command."""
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
        words = [*early, *rest]
        for spell_out in (_dry_run_spelled_out, _kind_joined_to_name, _flag_before_each_path):
            words = spell_out(command, words)
        return super().parse_args(ctx, [*path, *words])


def leaves(command: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each command that can be run, with the words that name it."""
    if isinstance(command, TyperGroup):
        for name, each in command.commands.items():
            yield from leaves(each, (*path, name))
    else:
        yield path, command


def add_cluster_options(command_or_group: Any, *, impersonate: bool) -> None:
    """Adds `--as` where there is `--context`, and lists all such options under one heading."""
    for _, command in leaves(command_or_group):
        flags = {flag for each in command.params for flag in each.opts}
        if impersonate and "--context" in flags and "--as" not in flags:
            command.params.extend(_impersonation_options())
        for each in command.params:
            if each.opts[0] in _CLUSTER_FLAGS:
                each.rich_help_panel = CLUSTER_PANEL


@cache
def _impersonation_options() -> list[Any]:
    holder = typer.Typer(add_completion=False)
    holder.command()(options.impersonation)
    return typer.main.get_command(holder).params


def _dry_run_spelled_out(command: Any, args: list[str]) -> list[str]:
    """`--dry-run` and `--dry-run=client` are the same, whichever the command declares."""
    option = next((each for each in command.params if "--dry-run" in each.opts), None)
    if option is None:
        return args
    if option.is_flag:
        return ["--dry-run" if word == "--dry-run=client" else word for word in args]
    return [
        "--dry-run=client" if word == "--dry-run" and following not in ("none", "client", "server") else word
        for word, following in pairwise([*args, ""])
    ]


def _flag_before_each_path(command: Any, args: list[str]) -> list[str]:
    """A flag whose metavar ends in "..." takes all the paths after it, so that `-f *.yaml` works."""
    flags = {
        flag for each in _options_of(command) if (each.metavar or "").endswith("...") for flag in each.opts
    }
    spelled_out: list[str] = []
    for word in args:
        is_value = word == "-" or not word.startswith("-")
        if is_value and len(spelled_out) > 1 and spelled_out[-2] in flags:
            spelled_out.append(spelled_out[-2])
        spelled_out.append(word)
    return spelled_out


def _kind_joined_to_name(command: Any, args: list[str]) -> list[str]:
    """`KIND NAME` is `KIND/NAME`."""
    first = next((each for each in command.params if isinstance(each, TyperArgument)), None)
    if first is None or not any(word in (first.metavar or "") for word in ("NAME", "SECRET", "ACCOUNT")):
        return args
    with_value = {flag for each in _options_of(command) if not each.is_flag for flag in each.opts}
    places, is_value = [], False
    for place, word in enumerate(args[: args.index("--")] if "--" in args else args):
        if not (is_value or word.startswith("-")):
            places.append(place)
        is_value = not is_value and word in with_value
    if len(places) < 2 or "/" in args[places[0]]:
        return args
    from tokenherd.cli.names import is_secret_kind
    from tokenherd.model.events.filter import owner_kind

    joined, kind = list(args), args[places[0]]
    if owner_kind(kind) or is_secret_kind(kind):
        joined[places[0]] = f"{kind}/{joined.pop(places[1])}"
    return joined


def _options_of(command: Any) -> list[TyperOption]:
    return [each for each in command.params if isinstance(each, TyperOption)]
