"""Prints the kubeconfig that was delivered for a ManagedToken."""

from datetime import UTC, datetime

import typer
from msgspec import to_builtins

from tokenherd.cli.output import Styled, print_json, print_line
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.auth.schema import parse_kubeconfig
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import Secret, read_managed_token, read_secret
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.types import instant_of
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.marks import MARKS, Marks
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text import versioned_json
from tokenherd.model.text.yaml import from_yaml
from tokenherd.sources.managedtoken.status import awaits_revocation


async def print_kubeconfig(config: ConnectionConfig, namespace: str, name: str, as_json: bool) -> bool:
    """Returns whether the owner is ready. One that is not may still have a live token, which is printed."""
    ref = Ref(LOCAL, MANAGED_TOKEN.name, namespace, name)
    async with Transport(config) as transport:
        owner = await read_managed_token(transport, namespace, name)
        if owner is None:
            raise TokenherdError(f"there is no {ref}")
        status = owner.status
        secret = await read_secret(transport, namespace, status.secret_name) if status.secret_name else None
    condition = status.ready
    ready = condition is not None and condition.status == "True"
    if not ready:
        why = "tokenherd has not seen it. Is it running?"
        if condition:
            why = f"{condition.reason}: {condition.message}"
        _warn(f"{ref} is not ready. {why}")
        if not status.token_id:
            return False
    if not (secret and _is_for(secret, ref) and (content := secret.data.get("kubeconfig"))):
        _warn(f"The Secret of {ref} is missing or damaged. Is tokenherd running?")
        return False
    expiry = secret.data.get("expiration", b"").decode(errors="replace")
    if _has_passed(expiry):
        _warn(f"The token of {ref} expired at {expiry}. Is tokenherd running?")
        return False
    requests = owner.metadata.annotations or {}
    if awaits_revocation(Snapshot(ref, "", "", annotations=requests, fields={"status": to_builtins(status)})):
        _warn(f"A revocation of {ref} is not carried out yet, so this token may be about to die.")
    _print(content, f"the kubeconfig of {ref}", as_json)
    lasts = f"expires at {expiry}, and this copy is not renewed" if expiry else "has no expiry"
    print_line(f"Its token {lasts}.", err=True)
    return ready


def _print(content: bytes, origin: str, as_json: bool) -> None:
    for each in parse_kubeconfig(content, origin).users:
        if each.user.token_file:
            _warn(f"With secret.mountPath, it works only where the token is in {each.user.token_file}.")
    if as_json:
        print_json(from_yaml(content, origin))
    else:
        typer.echo(content, nl=False)


def _is_for(secret: Secret, owner: Ref) -> bool:
    marks = versioned_json.load((secret.metadata.annotations or {}).get(MARKS), Marks)
    return marks is not None and owner.key in marks.owners


def _has_passed(expiry: str) -> bool:
    try:
        return instant_of(expiry) <= datetime.now(UTC)
    except ValueError:
        return False


def _warn(text: str) -> None:
    print_line(Styled(text, "yellow"), err=True)
