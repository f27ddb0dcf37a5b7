"""The facts about a token that are kept on the cluster. None of them is the token."""

import base64
import hashlib
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from tokenherd.model.events.types import instant_of
from tokenherd.model.kinds import can_exist
from tokenherd.model.marks import PREFIX
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.secret_keys import Form, tokens_at
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import MAX_NAME

TOKEN_ID = PREFIX + "token-id"  # A label on the anchor.
TOKEN = PREFIX + "token"  # An annotation on the anchor.
DELIVERY = PREFIX + "delivery"  # An annotation on the delivered Secret.
LEGACY_TYPE = "kubernetes.io/service-account-token"
LEGACY_INVALID = "kubernetes.io/legacy-token-invalid-since"  # A label. The API server then answers 401.


# Whoever can write a Secret can write these records, so every field is bounded.
_Id = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?\Z")]
_Text = Annotated[str, Meta(max_length=MAX_NAME)]
_Audiences = Annotated[tuple[_Text, ...], Meta(max_length=32)]
_Seconds = Annotated[int, Meta(ge=0, le=2**34)]


class Requests(Struct, frozen=True, omit_defaults=True):
    """The values of the annotations that ask for a new token."""

    rotate: _Text = ""
    revoke: _Text = ""


class TokenRecord(Struct, frozen=True, omit_defaults=True, rename="camel"):
    v: int
    id: _Id
    anchor: _Text
    anchor_uid: _Text
    account: Ref
    account_uid: _Text
    owner_uid: _Text
    # Read from the same clock that times the renewal, so that no skew can make a new token due.
    issued_at: _Seconds
    granted: _Seconds
    expires_at: _Text
    lifetime: _Seconds  # As asked.
    audiences: _Audiences = ()  # As asked.
    repairs: _Seconds = 0  # How many tokens in a row were issued because of damage.
    replaced_at: _Seconds | None = None
    legacy: bool = False  # Copied from the account's own Secret, which `anchor` then names. It never expires.
    key_id: _Text = ""  # Of the key that signed it.
    requests: Requests = Requests()  # Those that had been made by the time it was issued.
    by_server: bool = False  # That clock is the API server's. Older records have the worker's.

    def __post_init__(self) -> None:
        account = self.account
        if account.kind != "ServiceAccount" or len(account.name) > MAX_NAME or not can_exist(account):
            raise ValueError("not an account")

    @property
    def starts_at(self) -> int:
        if not self.by_server:
            with suppress(ValueError):
                return min(self.issued_at, int(instant_of(self.expires_at).timestamp()) - self.granted)
        return self.issued_at

    @property
    def ends_at(self) -> float:
        return math.inf if self.legacy else self.starts_at + self.granted

    @property
    def anchor_ref(self) -> Ref:
        return Ref(self.account.cluster, "Secret", self.account.namespace, self.anchor)


class Delivery(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What tokenherd last put in a Secret."""

    v: int
    token: TokenRecord
    keys: tuple[str, ...]
    digest: str  # Of those keys' values: a mismatch is damage.
    layout: str  # Of all else that shaped them: a mismatch asks for a rewrite with the same token.
    audiences: _Audiences = ()  # As granted.
    previous: _Id | None = None  # The id of the token that this one replaced.
    labels: tuple[str, ...] = ()  # The keys that the spec asked for, to take them out when it no longer does.
    annotations: tuple[str, ...] = ()
    token_digest: str = ""  # For Argo CD, which drops our other keys: of the token alone.
    forms: Annotated[dict[str, Form], Meta(max_length=8)] = {}  # Of the keys, if the spec chose them.


class _ArgoConfig(Struct, rename="camel"):
    bearer_token: str


def delivery_in(secret: Snapshot) -> Delivery | None:
    return versioned_json.load(secret.annotations.get(DELIVERY), Delivery)


def record_on(anchor: Snapshot) -> TokenRecord | None:
    return versioned_json.load(anchor.annotations.get(TOKEN), TokenRecord)


def legacy_id(secret: Snapshot) -> str:
    """Such a token has no jti claim."""
    return f"legacy-{secret.digest[:16]}"


def token_in(encoded_data: Mapping[str, str | None], delivery: Delivery | None = None) -> str:
    """Argo CD writes a cluster's whole `data` anew, and keeps the token only in `config`."""
    if delivery and delivery.forms:
        return next(filter(None, tokens_at(encoded_data, delivery.forms).values()), "")
    try:
        if "token" in encoded_data:
            return base64.b64decode(encoded_data["token"] or "").decode()
        return msgspec.json.decode(
            base64.b64decode(encoded_data.get("config") or ""), type=_ArgoConfig
        ).bearer_token
    except (ValueError, RecursionError):
        return ""


def delivered_digest(encoded_data: Mapping[str, str | None], delivery: Delivery) -> str:
    if delivery.token_digest and "token" not in encoded_data and (token := token_in(encoded_data)):
        return token_digest(token)
    return digest_of(encoded_data, delivery.keys)


def token_digest(token: str) -> str:
    return digest_of({"bearerToken": token}, ["bearerToken"])


def digest_of(encoded_data: Mapping[str, str | None], keys: Iterable[str]) -> str:
    """Only ever over keys that include a token, so the digest cannot be guessed back into data."""
    lines = "".join(f"{key}={encoded_data.get(key) or ''}\n" for key in sorted(keys))
    return hashlib.sha256(lines.encode()).hexdigest()
