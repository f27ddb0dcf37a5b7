"""`tokenherd rotate`, `revoke`, `disable` and `enable`"""

from collections.abc import Callable
from typing import Annotated

import typer

from tokenherd.cli import completion, options
from tokenherd.model.errors import TokenherdError


def _command(verb: str, about: str) -> Callable[..., None]:
    def command(
        name: Annotated[
            str | None,
            typer.Argument(
                metavar="NAME", help=options.MANAGED_TOKEN, autocompletion=completion.managed_tokens
            ),
        ] = None,
        token_id: Annotated[
            str | None,
            typer.Option("--token-id", metavar="ID", help="Kill only this token.", hidden=verb != "revoke"),
        ] = None,
        reason: Annotated[
            str | None,
            typer.Option(
                metavar="TEXT", help="Why, for the audit events.", hidden=verb not in ("rotate", "revoke")
            ),
        ] = None,
        selector: options.Selector = None,
        everything: Annotated[
            bool, typer.Option("--all", help="All in the namespace, or with -A in the cluster.")
        ] = False,
        yes: options.Yes = False,
        timeout: options.Timeout = "30s",
        namespace: options.Namespace = None,
        all_namespaces: options.AllNamespaces = False,
        output: options.NameOutput = options.Format.TABLE,
        kubeconfig: options.Kubeconfig = None,
        context: options.Context = None,
        own_namespace: options.OwnNamespace = None,
    ) -> None:
        from tokenherd.cli.names import is_managed_token_kind, parse_managed_token

        if name and (selector or everything) and is_managed_token_kind(name):
            name = None  # As in `rotate mtok --all`.
        if [bool(name), bool(selector), everything].count(True) != 1:
            raise TokenherdError(f"say what to {verb}: one of NAME, -l LABELS and --all")
        if name and all_namespaces:
            raise TokenherdError("a NAME is in one namespace: use -n, not -A")
        if token_id is not None and not (verb == "revoke" and name and token_id):
            raise TokenherdError("--token-id takes an id, and goes with `revoke NAME`")
        seconds = options.seconds("--timeout", timeout)
        from tokenherd.cli.connect import local_config
        from tokenherd.cli.control.actions import Action
        from tokenherd.cli.control.run import Targets, run_action

        if name:
            namespace, name = parse_managed_token(name, namespace)
        config = local_config(kubeconfig, context)
        targets = Targets(
            "" if all_namespaces else namespace or config.namespace, name, selector or "", yes, own_namespace
        )
        done = run_action(
            config, Action(verb, token_id, _checked_reason(verb, reason)), targets, seconds, output
        )
        raise typer.Exit(0 if done else 1)

    command.__doc__ = about
    return command


def _checked_reason(verb: str, text: str | None) -> str:
    from tokenherd.model.api.authors import MAX_REASON

    if text is not None and verb not in ("rotate", "revoke"):
        raise TokenherdError("--reason goes with `revoke` and `rotate`")
    reason = (text or "").strip()
    if len(reason) > MAX_REASON:
        raise TokenherdError(f"--reason may have at most {MAX_REASON:,} characters")
    return reason.encode(errors="backslashreplace").decode()  # An argument can hold bytes that are no text.


rotate = _command(
    "rotate",
    """Issue a new token now. The one that it replaces lives out its overlap.

    Example: tokenherd rotate deployer -n ci

    Example: tokenherd rotate -l team=payments -A
    """,
)
revoke = _command(
    "revoke",
    """Kill every token so far, and issue a new one. The account and other owners' tokens stay.

    Example: tokenherd revoke deployer -n ci --reason "printed in a build log"
    """,
)
disable = _command(
    "disable",
    """Kill every token, and issue none until it is enabled.

    Example: tokenherd disable -l team=payments -A
    """,
)
enable = _command(
    "enable",
    """Undo `disable`: issue a new token.

    Example: tokenherd enable deployer -n ci
    """,
)
