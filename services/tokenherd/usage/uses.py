"""What one audit event says about a token: whose it is, who presented it, and for what."""

import re
from datetime import datetime
from typing import Literal

from msgspec import Struct

from tokenherd.model.permissions import Permission, Subject
from tokenherd.usage.reading.event import Annotations, AuditEvent, Extra

_MAX_TEXT = 256
_JWT = re.compile(r"eyJ[\w.-]{20,}")
_NO_ANNOTATIONS, _NO_EXTRA = Annotations(), Extra()


class Credential(Struct, frozen=True, order=True, array_like=True, gc=False):
    """A token, as far as the log names it. All is empty for one that was refused with 401."""

    namespace: str = ""
    account: str = ""
    token_id: str = ""
    secret: str = ""  # A legacy token has no id.
    pod: str = ""

    @property
    def is_named(self) -> bool:
        return bool(self.token_id or self.secret)

    def __str__(self) -> str:
        account = f"{self.namespace}/{self.account}"
        if self.secret:
            return f"the legacy token {self.secret} of {account}"
        return f"token {self.token_id} of {account}" if self.token_id else f"a token of {account}"


class Use(Struct, frozen=True, array_like=True, gc=False):
    """What the requests that are added up have in common."""

    credential: Credential
    address: str
    agent: str
    outcome: Literal["unanswered", "answered", "denied"]
    is_stale: bool = False
    impersonated: str = ""
    action: Permission | None = None


class Issue(Struct, frozen=True, array_like=True):
    """A TokenRequest that was granted."""

    credential: Credential
    at: datetime
    by: str


def use_of(event: AuditEvent) -> Use | None:
    """With no action. None unless a ServiceAccount made the request, or it was refused with 401."""
    annotations = event.annotations or _NO_ANNOTATIONS
    if account := Subject(event.user.username, ()).account:
        extra = event.user.extra or _NO_EXTRA
        credential = Credential(
            _safe(account[0]),
            _safe(account[1]),
            _token_id(extra.credential[0]) if extra.credential else "",
            _safe(annotations.manual_secret or annotations.generated_secret),
            _safe(extra.pod[0]) if extra.pod else "",
        )
    elif event.code == 401 and not event.user.username:
        credential = Credential()
    else:
        return None
    is_denied = event.code == 403 or annotations.decision == "forbid"
    return Use(
        credential,
        _safe(event.addresses[-1]) if event.addresses else "",  # The client can make up all the others.
        _safe(event.agent or ""),
        "denied" if is_denied else "answered" if event.code else "unanswered",
        bool(annotations.stale),
        _safe(event.impersonated.username) if event.impersonated else "",
    )


def action_of(event: AuditEvent) -> Permission:
    return Permission(*map(_safe, event.request))


def issue_of(event: AuditEvent) -> Issue | None:
    """Kubelets are left out: they ask for a token for each pod every hour."""
    if not (event.annotations and (token_id := _token_id(event.annotations.issued))):
        return None
    if event.user.username.startswith("system:node:"):
        return None
    account = action_of(event)
    return Issue(Credential(account.namespace, account.name, token_id), event.at, _safe(event.user.username))


def _token_id(credential_id: str) -> str:
    return _safe(credential_id[4:]) if credential_id.startswith("JTI=") else ""


def _safe(text: str) -> str:
    """A client chooses its user agent and its path, and may put a token there."""
    return (_JWT.sub("(a token)", text) if "eyJ" in text else text)[:_MAX_TEXT]
