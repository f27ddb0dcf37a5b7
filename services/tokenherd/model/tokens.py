"""The facts about a token that are kept on the cluster. None of them is the token."""

import hashlib
import math
from collections.abc import Iterable, Mapping

from msgspec import Struct

from tokenherd.model import stored
from tokenherd.model.marks import PREFIX
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot

TOKEN_ID = PREFIX + "token-id"  # A label on the anchor.
TOKEN = PREFIX + "token"  # An annotation on the anchor.
DELIVERY = PREFIX + "delivery"  # An annotation on the delivered Secret.
LEGACY_TYPE = "kubernetes.io/service-account-token"


class TokenRecord(Struct, frozen=True, omit_defaults=True, rename="camel"):
    v: int
    id: str
    anchor: str
    anchor_uid: str
    account: Ref
    account_uid: str
    owner_uid: str
    # By tokenherd's clock, while `granted` is by the server's, so that skew cannot make a new token due.
    issued_at: int
    granted: int
    expires_at: str
    lifetime: int  # As asked.
    audiences: tuple[str, ...] = ()  # As asked.
    repairs: int = 0  # How many tokens in a row were issued because the Secret was damaged.
    replaced_at: int | None = None
    legacy: bool = False  # Copied from the account's own Secret, which `anchor` then names. It never expires.

    @property
    def ends_at(self) -> float:
        return math.inf if self.legacy else self.issued_at + self.granted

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
    audiences: tuple[str, ...] = ()  # As granted.
    previous: str | None = None  # The id of the token that this one replaced.
    labels: tuple[str, ...] = ()  # The keys that the spec asked for, to take them out when it no longer does.
    annotations: tuple[str, ...] = ()


def delivery_in(secret: Snapshot) -> Delivery | None:
    return stored.load(secret.annotations.get(DELIVERY), Delivery)


def record_on(anchor: Snapshot) -> TokenRecord | None:
    return stored.load(anchor.annotations.get(TOKEN), TokenRecord)


def legacy_id(secret: Snapshot) -> str:
    """Such a token has no jti claim."""
    return f"legacy-{secret.digest[:16]}"


def digest_of(encoded_data: Mapping[str, str | None], keys: Iterable[str]) -> str:
    """Only ever over keys that include a token, so the digest cannot be guessed back into data."""
    lines = "".join(f"{key}={encoded_data.get(key) or ''}\n" for key in sorted(keys))
    return hashlib.sha256(lines.encode()).hexdigest()
