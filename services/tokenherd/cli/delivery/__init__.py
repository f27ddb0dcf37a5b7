"""`tokenherd kubeconfig`, `token` and `sync`: the commands that hand on what was delivered."""

import os
import shutil
from enum import StrEnum
from typing import Annotated

import typer

from tokenherd.cli import completion, options
from tokenherd.model.errors import TokenherdError

_Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME",
        help="The ManagedToken, or its Secret as secret/NAME.",
        autocompletion=completion.managed_tokens,
    ),
]
_ASKED_FOR = "TOKENHERD_EXEC_PLUGIN"  # What the plug-ins that led to this process were asked for.


class TokenFormat(StrEnum):
    RAW = "raw"
    JSON = "json"
    YAML = "yaml"
    EXEC_CREDENTIAL = "exec-credential"


def kubeconfig(
    name: _Name,
    use_exec: Annotated[
        bool,
        typer.Option("--exec", help="Hold no token: have kubectl fetch the current one, with your login."),
    ] = False,
    namespace: options.Namespace = None,
    output: Annotated[
        options.Format, options.output_option(options.Format.JSON, options.Format.YAML, help="Default: yaml.")
    ] = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Print a ManagedToken's kubeconfig, token included. Its expiry goes to standard error.

    Exit status: 0 fine, 1 it is not ready, 2 could not answer.

    Example: tokenherd kubeconfig deployer -n ci > deployer.kubeconfig

    Example: tokenherd kubeconfig deployer -n ci --exec > deployer.kubeconfig
    """
    import anyio

    from tokenherd.cli.connect import local_config
    from tokenherd.cli.delivery.printing import exec_user, print_kubeconfig
    from tokenherd.cli.delivery.secret import parse_target

    config = local_config(kubeconfig, context)
    target = parse_target(name, namespace, config.namespace)
    user = exec_user(target, kubeconfig, config.context) if use_exec else None
    raise typer.Exit(0 if anyio.run(print_kubeconfig, config, target, user, output) else 1)


def token(
    name: _Name,
    namespace: options.Namespace = None,
    output: Annotated[
        TokenFormat,
        typer.Option(
            "--output",
            "-o",
            metavar="json|yaml|exec-credential",
            show_default=False,
            help="exec-credential answers as a client-go credential plug-in. Default: the token alone.",
        ),
    ] = TokenFormat.RAW,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Print a ManagedToken's current token. It needs only the right to get the Secret.

    Exit status: 0 fine, 1 it is not ready, 2 could not answer.

    Example: tokenherd token deployer -n ci

    Example: tokenherd token deployer -n ci -o exec-credential
    """
    import anyio

    from tokenherd.cli.connect import local_config
    from tokenherd.cli.delivery.printing import print_token
    from tokenherd.cli.delivery.secret import parse_target

    config = local_config(kubeconfig, context)
    target = parse_target(name, namespace, config.namespace)
    if output is TokenFormat.EXEC_CREDENTIAL:
        earlier, asked = os.environ.get(_ASKED_FOR, ""), f"[{config.server} {target}]"
        if asked in earlier:  # Each process would start another, without end.
            raise TokenherdError(
                f"the context {config.context} needs this token to fetch it: name one with your own login"
            )
        os.environ[_ASKED_FOR] = earlier + asked
    raise typer.Exit(0 if anyio.run(print_token, config, target, output) else 1)


def sync(
    name: _Name,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="It gets the value on standard input.")
    ],
    key: Annotated[
        str, typer.Option(metavar="KEY", help="Which of the Secret's keys, such as kubeconfig.")
    ] = "token",
    once: Annotated[bool, typer.Option("--once", help="Run the command one time, and exit.")] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="After this long, the command is killed and has failed.")
    ] = "1m",
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Keep a copy outside the cluster fresh: run a command with the token, now and at each change.

    It needs only the right to get the Secret. A command that fails is run again, with a backoff.

    Exit status: 0 fine, 1 with --once there is no token or the command failed, 2 could not start.

    Example: tokenherd sync deployer -n ci --key kubeconfig -- gh secret set KUBECONFIG --repo acme/shop

    Example: tokenherd sync deployer -n ci --once -- vault kv put secret/deployer token=-
    """
    seconds = options.seconds("--timeout", timeout, at_least=1)
    if not shutil.which(command[0]):
        raise TokenherdError(f"there is no program {command[0]!r} to run; put the command after --, unquoted")
    import anyio

    from tokenherd.cli.connect import local_config
    from tokenherd.cli.delivery.secret import parse_target
    from tokenherd.cli.delivery.syncing import Sync

    config = local_config(kubeconfig, context)
    job = Sync(parse_target(name, namespace, config.namespace), key, command, seconds)
    raise typer.Exit(0 if anyio.run(job.run, config, once) else 1)
