"""Finds and reads a ManagedToken's Secret, for a caller who may have no right but to get that Secret."""

import base64
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import to_builtins

from tokenherd.cli.names import is_secret_kind, parse_managed_token
from tokenherd.kube.auth.schema import Opaque
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import ManagedTokenState, Secret, read_managed_token, read_secret
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.types import instant_of
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.marks import MARKS, Marks
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.secret_keys import Form
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import fit
from tokenherd.model.tokens import DELIVERY, Delivery, token_in
from tokenherd.sources.managedtoken.status import awaits_revocation


class NoToken(TokenherdError):
    """There is no live token now. There may be one later."""


class Target(NamedTuple):
    kind: str  # ManagedToken or Secret.
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Delivered(Opaque, frozen=True):
    secret: Secret
    not_ready: str = ""  # Why, if the owner is not ready and has a live token all the same.
    about_to_be_revoked: bool = False

    @property
    def delivery(self) -> Delivery | None:
        return versioned_json.load((self.secret.metadata.annotations or {}).get(DELIVERY), Delivery)

    @property
    def token(self) -> str:
        encoded = {key: base64.b64encode(value).decode() for key, value in self.secret.data.items()}
        return token_in(encoded, self.delivery)

    @property
    def expiry(self) -> str:
        """Empty for a legacy token."""
        record = self.delivery and self.delivery.token
        recorded = record.expires_at if record and not record.legacy else ""
        return self.in_form("expiration").decode(errors="replace") or recorded

    def in_form(self, form: Form) -> bytes:
        """Under whichever key `spec.secret.keys` gave that form."""
        forms = self.delivery and self.delivery.forms
        key = next((key for key, has in forms.items() if has == form), "") if forms else form
        return self.secret.data.get(key, b"")


def parse_target(text: str, namespace: str | None, default_namespace: str) -> Target:
    first, _, rest = text.partition("/")
    is_secret = bool(rest) and is_secret_kind(first)
    namespace, name = parse_managed_token(rest if is_secret else text, namespace)
    return Target("Secret" if is_secret else MANAGED_TOKEN.name, namespace or default_namespace, name)


async def read_delivered(transport: Transport, target: Target) -> Delivered:
    if target.kind == "Secret":
        secret = await read_secret(transport, target.namespace, target.name)
        if secret is None:
            raise NoToken(f"There is no {target}.")
        return _unless_expired(Delivered(secret), target)
    try:
        owner = await read_managed_token(transport, target.namespace, target.name)
    except ApiError as error:
        if error.status != 403:
            raise
        return _unless_expired(await _by_name_alone(transport, target), target)
    if owner is None:
        raise TokenherdError(f"there is no {target}; for a Secret, say secret/NAME")
    return _unless_expired(await _by_status(transport, target, owner), target)


def _unless_expired(found: Delivered, target: Target) -> Delivered:
    try:
        has_expired = instant_of(found.expiry) <= datetime.now(UTC)
    except ValueError:
        has_expired = False
    if has_expired:
        raise NoToken(
            found.not_ready or f"The token of {target} expired at {found.expiry}. Is tokenherd running?"
        )
    return found


async def _by_status(transport: Transport, target: Target, owner: ManagedTokenState) -> Delivered:
    status, not_ready = owner.status, ""
    if (ready := status.ready) is None or ready.status != "True":
        why = f"{ready.reason}: {ready.message}" if ready else "tokenherd has not seen it. Is it running?"
        not_ready = f"{target} is not ready. {why}"
        if not status.token_id:
            raise NoToken(not_ready)
    secret = (
        await read_secret(transport, target.namespace, status.secret_name) if status.secret_name else None
    )
    if not (secret and _is_for(secret, target)):
        raise damaged(target)
    requests, fields = owner.metadata.annotations or {}, {"status": to_builtins(status)}
    seen = Snapshot(Ref(LOCAL, *target), "", "", annotations=requests, fields=fields)
    return Delivered(secret, not_ready, awaits_revocation(seen))


async def _by_name_alone(transport: Transport, target: Target) -> Delivered:
    """The caller may not read the ManagedToken, so its Secret is looked for under the default name."""
    name = fit(target.name, "-token")
    try:
        secret = await read_secret(transport, target.namespace, name)
    except ApiError as error:
        if error.status != 403:
            raise
        raise TokenherdError(f"{error}; if its Secret has another name, say secret/NAME") from None
    if not (secret and _is_for(secret, target)):
        raise NoToken(f"{target} has no Secret named {name}. If it has another name, say secret/NAME.")
    return Delivered(secret)


def damaged(target: Target) -> NoToken:
    if target.kind == "Secret":
        return NoToken(f"The {target} holds no token.")
    return NoToken(f"The Secret of {target} is missing or damaged. Is tokenherd running?")


def _is_for(secret: Secret, owner: Target) -> bool:
    marks = versioned_json.load((secret.metadata.annotations or {}).get(MARKS), Marks)
    return marks is not None and Ref(LOCAL, *owner).key in marks.owners
