"""Reads the input of `check`, diagnoses its token, and prints the result."""

import os
import re
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from tokenherd.cli.check.evidence import gather
from tokenherd.cli.check.input import MAX_INPUT, FoundToken, token_in_file, token_in_secret
from tokenherd.cli.connect import local_config
from tokenherd.cli.names import is_secret_kind, parse_managed_token
from tokenherd.cli.output import Styled, print_fields, print_line
from tokenherd.diagnose.causes import Diagnosis, diagnose
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.client import NotServed
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import read_managed_token, read_secret
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.filter import owner_kind

_NAME = re.compile(r"(?:[A-Za-z0-9.-]{1,63}/){0,2}[a-z0-9][-a-z0-9.]{0,252}")
_HOW = "pipe a token in, or name a file or a Secret"


def diagnose_input(
    arguments: list[str],
    audience: str | None,
    its_context: str | None,
    namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    *,
    present: bool,
) -> Diagnosis:
    """No error quotes an argument that names nothing, since it may be a token."""
    if len(arguments) > 1:
        raise TokenherdError(f"check takes one argument at most, and never a token: {_HOW}")
    argument = arguments[0] if arguments else "-"
    if argument == "-" or os.path.exists(argument):  # noqa: PTH110 - Path.exists can raise.
        given = token_in_file(*_read(argument), its_context)
        local = _load_local(
            kubeconfig, context, optional=given.server is not None and not (kubeconfig or context)
        )
    elif _NAME.fullmatch(argument):
        first, slash, rest = argument.partition("/")
        is_secret = bool(slash) and is_secret_kind(first)
        namespace, name = parse_managed_token(rest if is_secret else argument, namespace)
        local = local_config(kubeconfig, context)
        only_owner = bool(slash and owner_kind(first))
        given = anyio.run(_in_secret, local, namespace or local.namespace, name, only_owner, its_context)
    else:
        raise TokenherdError(
            "the argument is neither a file nor a Secret's name. If it is a token, pipe it in: "
            "arguments show in the process list and the shell's history"
        )
    return diagnose(anyio.run(partial(gather, present=present), given, local, audience))


def _read(argument: str) -> tuple[bytes, str]:
    if argument == "-":
        if sys.stdin.isatty():
            raise TokenherdError(f"there is nothing to check: {_HOW}")
        return sys.stdin.buffer.read(MAX_INPUT + 1), "standard input"
    try:
        with Path(argument).open("rb") as file:
            return file.read(MAX_INPUT + 1), argument
    except OSError as error:
        raise TokenherdError(
            f"{argument} cannot be read: {error.strerror}; for a Secret, say secret/NAME"
        ) from None


def _load_local(kubeconfig: str | None, context: str | None, *, optional: bool) -> ConnectionConfig | None:
    try:
        return local_config(kubeconfig, context)
    except TokenherdError:
        if optional:
            return None
        raise


async def _in_secret(
    local: ConnectionConfig, namespace: str, name: str, only_owner: bool, its_context: str | None
) -> FoundToken:
    async with Transport(local) as transport:
        secret = None if only_owner else await read_secret(transport, namespace, name)
        if secret is None:
            with suppress(NotServed):
                owner = await read_managed_token(transport, namespace, name)
                if owner and owner.status.secret_name:
                    secret = await read_secret(transport, namespace, owner.status.secret_name)
    if secret is None:
        what = "ManagedToken of that name with a Secret" if only_owner else "Secret of that name"
        raise TokenherdError(f"there is no such file, and no {what} in namespace {namespace}")
    return token_in_secret(secret.data, f"Secret {secret.metadata.name}", its_context)


def print_diagnosis(found: Diagnosis) -> None:
    # Elsewhere such a token may well be alive.
    states = {"OtherCluster": "refused here", "WrongAudience": "refused here", "ServerNotTrusted": "unusable"}
    state = states.get(found.reason, "dead")
    verdict = (
        Styled("works", "bold green") if found.works else Styled(f"{state} ({found.reason})", "bold red")
    )
    print_line(verdict, ": ", found.message)
    account = found.account
    print_fields(
        ("Account", f"{account.namespace}/{account.name}, UID {account.uid}" if account else ""),
        ("User", "" if account else found.user),
        ("Token ID", found.token_id),
        ("Expiry", found.expires_at or ("none: it is a legacy token" if found.legacy else "")),
        ("Audiences", ", ".join(found.audiences) if found.audiences != (found.issuer,) else ""),
        ("Server", found.server if found.reason == "OtherCluster" else ""),
        ("Issuer", found.issuer if found.reason == "OtherCluster" else ""),
        ("Bound to", str(found.bound_to or "")),
        *(("Note", Styled(note, "yellow")) for note in found.notes),
    )
