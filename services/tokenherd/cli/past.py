"""`tokenherd audit` and `history`"""

import re
from datetime import UTC, datetime
from typing import Annotated

import typer

from tokenherd.cli import options
from tokenherd.model.errors import TokenherdError
from tokenherd.model.quantities import parse_instant

_TIMES = "Such as 2027-01-02T15:04:05Z, or an age such as 10m or 7d."
_CREDENTIAL_ID = re.compile(r"JTI=([\w-]+)", re.IGNORECASE)
_KIND_NAMES = {"mtok": "managedtoken", "sa": "serviceaccount", "addon": "managedclusteraddon"}


def _complete_type(incomplete: str) -> list[str]:
    from tokenherd.model.events import EVENT_TYPES

    return [what for what in EVENT_TYPES if what.startswith(incomplete)]


def audit(
    credential: Annotated[
        str | None, typer.Argument(metavar="JTI=ID", help="The same as --token-id.", show_default=False)
    ] = None,
    types: Annotated[
        list[str] | None,
        typer.Option(
            "--type",
            "-t",
            metavar="TYPE",
            autocompletion=_complete_type,
            help="Such as token.issued, token or '*.deleted'. Repeat it, or use commas.",
        ),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="The owner's. Default: all.")
    ] = None,
    all_namespaces: options.AllNamespaces = False,
    owner: Annotated[
        str | None, typer.Option(metavar="[KIND/]NAME", help="Only the events of this owner.")
    ] = None,
    token_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="One token's events and its fate. An API audit log line will do."),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=_TIMES)] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new events.")] = False,
    output: options.Output = options.Format.TABLE,
    nats: options.Nats = None,
    name: options.Name = None,
    # No cluster is asked. These are for scripts that pass them to every command.
    kubeconfig: Annotated[str | None, typer.Option(hidden=True)] = None,
    context: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Print the audit events that NATS has kept, oldest first. With -o json, one a line.

    Exit status: 0 fine, 1 the token id is in no event, 2 could not answer.

    Example: tokenherd audit --type token.invalidated --since 24h

    Example: tokenherd audit JTI=0f8a6c1e-5b7d-4e0a-9c3f-2d1b8e7a6f50
    """
    from tokenherd.cli.listing import list_events
    from tokenherd.cli.reading import nats_url
    from tokenherd.model.selection import Selection

    if credential and token_id:
        raise TokenherdError("give the token id once: as the argument, or with --token-id")
    kind, within, owner_name = _owner(owner, None if all_namespaces else namespace or None)
    found = list_events(
        nats_url(nats, options.installation_name(name)),
        Selection(types=_types(types), namespace=within, kind=kind, name=owner_name),
        _token_id(token_id if credential is None else credential),
        _instant("--since", since),
        follow=follow,
        as_json=output is options.Format.JSON,
    )
    raise typer.Exit(0 if found else 1)


def history(
    owner: Annotated[
        str, typer.Argument(metavar="[KIND/]NAME", help="A ManagedToken or another owner. It may be deleted.")
    ],
    at: Annotated[str | None, typer.Option(metavar="TIME", help=f"As it was then. {_TIMES}")] = None,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    output: options.Output = options.Format.TABLE,
    nats: options.Nats = None,
    name: options.Name = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Tell one owner's life from the audit events, and its account, grants and tokens at the end of it.

    Exit status: 0 fine, 1 there is no record of it, 2 could not answer.

    Example: tokenherd history deployer -n ci --at 2027-01-02T15:04:05Z
    """
    from tokenherd.cli.reading import context_namespace, nats_url
    from tokenherd.cli.timeline import tell_history
    from tokenherd.model.selection import Selection

    kind, within, owner_name = _owner(owner, None if all_namespaces else namespace)
    found = tell_history(
        nats_url(nats, options.installation_name(name)),
        Selection(kind=kind, name=owner_name),
        within or (None if all_namespaces else context_namespace(kubeconfig, context)),
        _instant("--at", at),
        as_json=output is options.Format.JSON,
    )
    raise typer.Exit(0 if found else 1)


def _owner(text: str | None, namespace: str | None) -> tuple[str | None, str | None, str | None]:
    """The kind, namespace and name. It reads kubectl's KIND/NAME, and what `audit` prints."""
    if text is None:
        return None, namespace, None
    parts = text.split("/")
    if len(parts) > 3 or not all(parts):
        raise TokenherdError(
            f"an owner is NAME, KIND/NAME, NAMESPACE/NAME or KIND/NAMESPACE/NAME, not {text!r}"
        )
    *before, name = parts
    kind = _kind(before[0]) if before else None
    if len(before) == 2:
        return kind or before[0], before[1], name
    return kind, before[0] if before and not kind else namespace, name


def _kind(word: str) -> str | None:
    singular = word.lower().partition(".")[0].removesuffix("s")
    return _KIND_NAMES.get(singular) or (
        singular if singular in (*_KIND_NAMES.values(), "rbacdefinition") else None
    )


def _types(values: list[str] | None) -> tuple[str, ...]:
    from tokenherd.model.events import EVENT_TYPES
    from tokenherd.model.selection import is_of_type

    patterns = options.comma_list(values)
    for pattern in patterns:
        # The whole type is how to ask for one of a later release.
        if not (pattern.startswith("io.") or any(is_of_type(what, pattern) for what in EVENT_TYPES)):
            raise TokenherdError(f"--type {pattern!r} fits no event; the types are {', '.join(EVENT_TYPES)}")
    return patterns


def _token_id(text: str | None) -> str | None:
    if text is None:
        return None
    token_id, *others = dict.fromkeys([found[1] for found in _CREDENTIAL_ID.finditer(text)] or [text.strip()])
    if others:
        # The line of a TokenRequest has the caller's id, and that of the token that was issued.
        raise TokenherdError(f"that line has several token ids; choose one: {', '.join((token_id, *others))}")
    if not re.fullmatch(r"[\w-]{1,128}", token_id):
        raise TokenherdError(
            "that is no token id, and has no JTI=ID in it; tokenherd check shows a token's id"
        )
    return token_id


def _instant(flag: str, text: str | None) -> datetime | None:
    with options.parsing(flag):
        return None if text is None else parse_instant(text, datetime.now(UTC))
