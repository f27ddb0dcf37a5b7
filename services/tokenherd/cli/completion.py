"""Shell completion, for `tokenherd` and for `kubectl tokenherd`."""

import os
import shlex
import sys
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any

import typer

from tokenherd.model.errors import TokenherdError

_REQUEST = "_TOKENHERD_COMPLETE"  # The variable by which typer's scripts ask.
_LOOKUP_SECONDS = 2


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"


def completion(
    invocation: typer.Context,
    shell: Annotated[Shell, typer.Argument(metavar="SHELL", help="bash, zsh, fish or powershell.")],
) -> None:
    """Print the script that completes commands, flags, namespaces, contexts and ManagedTokens.

    Example: source <(tokenherd completion bash)

    Example: tokenherd completion fish > ~/.config/fish/completions/tokenherd.fish
    """
    os.environ[_REQUEST] = f"source_{shell}"
    invocation.find_root().command.main([], "tokenherd")


def complete_for_kubectl() -> None:
    """`kubectl_complete-tokenherd`, which kubectl runs with the words so far, the last one unfinished."""
    from tokenherd.cli import main

    words = ["tokenherd", *(sys.argv[1:] or [""])]
    os.environ.update(
        {_REQUEST: "complete_bash", "COMP_WORDS": shlex.join(words), "COMP_CWORD": str(len(words) - 1)}
    )
    del sys.argv[1:]  # Or `scan` would load that command alone, and not be completed to `scanner`.
    main()


def managed_tokens(ctx: typer.Context) -> list[str]:
    return _names(ctx.params, "tokenherd.io/v1alpha1", "managedtokens", namespaced=True)


def namespaces(ctx: typer.Context) -> list[str]:
    return _names(ctx.params, "v1", "namespaces", namespaced=False)


def event_types() -> list[str]:
    from tokenherd.model.events.types import EVENT_TYPES

    return list(EVENT_TYPES)


def contexts(ctx: typer.Context) -> list[str]:
    from tokenherd.kube.auth.kubeconfig import context_names

    with suppress(TokenherdError):
        return context_names(ctx.params.get("kubeconfig"))
    return []


def _names(given: dict[str, Any], api_version: str, plural: str, *, namespaced: bool) -> list[str]:
    """Nothing if the cluster is slow or refuses: an error would land in the middle of the command line."""
    import anyio

    from tokenherd.cli.connect import local_config
    from tokenherd.kube.http import api
    from tokenherd.kube.http.transport import Transport
    from tokenherd.kube.objects import list_names

    async def look_up() -> list[str]:
        config = local_config(given.get("kubeconfig"), given.get("context"))
        namespace = given.get("namespace") or config.namespace if namespaced else ""
        async with Transport(config) as transport:
            return await list_names(
                transport, api.collection(api_version, plural, namespace), _LOOKUP_SECONDS
            )

    with suppress(TokenherdError):
        return anyio.run(look_up)
    return []
