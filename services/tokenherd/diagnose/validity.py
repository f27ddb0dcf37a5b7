"""Whether a token is valid, from its claims and the objects that it depends on, without using it."""

import base64

from msgspec import Struct
from msgspec.structs import replace

from tokenherd.diagnose.jwt import Claims, Named
from tokenherd.model.marks import ANCHOR_PREFIX
from tokenherd.model.text.times import rfc3339
from tokenherd.model.tokens import LEGACY_INVALID, digest_of

LAST_USED = "kubernetes.io/legacy-token-last-used"


class LiveObject(Struct, frozen=True):
    uid: str  # Empty: there is no object of that name.
    terminating: bool = False
    # Of a legacy token's Secret.
    holds_token: bool = True
    invalid_since: str = ""
    last_used: str = ""
    held: str | None = None  # The digest of the token in it.

    def for_token(self, token: str) -> "LiveObject":
        return self if self.held is None else replace(self, holds_token=self.held == digest(token.encode()))


class Dependencies(Struct, frozen=True):
    """What a token depends on, as one cluster has it. None means that it could not be read."""

    has_signing_key: bool | None = None
    account: LiveObject | None = None
    bound_to: LiveObject | None = None


class Failure(Struct, frozen=True):
    reason: str
    message: str


BAD_SIGNATURE = Failure("BadSignature", "Its signature does not fit: it was cut short or changed.")
CAUSE_UNKNOWN = "Refused"  # The reason where none could be found out.


def digest(token: bytes) -> str:
    """As the reconciler computes it from a legacy token's Secret, so that both give the token one id."""
    return digest_of({"token": base64.b64encode(token).decode()}, ["token"])


def why_dead(claims: Claims, found: Dependencies, now: float) -> Failure | None:
    """None if nothing that was read makes it invalid. Its audience and signature are not checked."""
    return (
        expired(claims, now)
        or _signed_elsewhere(found)
        or lost_object(claims, found)
        or _not_yet_valid(claims, now)
    )


def is_fully_read(claims: Claims, found: Dependencies) -> bool:
    """Whether enough was read to call a token valid when `why_dead` finds nothing."""
    return found.account is not None and (claims.bound_to is None or found.bound_to is not None)


def expired(claims: Claims, now: float) -> Failure | None:
    if claims.expires is None or now < claims.expires:
        return None
    return Failure("Expired", f"It expired at {rfc3339(claims.expires)}.")


def lost_object(claims: Claims, found: Dependencies, *, allow_terminating: bool = False) -> Failure | None:
    """A terminating object kills a legacy token at once, and any other within a minute."""
    strict, bound, secret = claims.legacy or not allow_terminating, claims.bound_to, found.bound_to
    if failure := _if_gone("ServiceAccount", claims.account, found.account, strict):
        return failure
    if failure := _if_gone("BoundObject", bound, secret, strict):
        is_anchor = bound and bound.name.startswith(ANCHOR_PREFIX)
        more = " That is tokenherd's anchor: the token was revoked." if is_anchor else ""
        return Failure(failure.reason, failure.message + more)
    if secret and not secret.holds_token:
        return Failure(
            "BoundObjectReplaced", f"Its {bound} holds another token: it was replaced, or this copy changed."
        )
    if secret and secret.invalid_since:
        return Failure(
            "MarkedInvalid",
            f"Its {bound} has the label {LEGACY_INVALID}={secret.invalid_since}. Removing that revives it.",
        )
    return None


def _if_gone(role: str, named: Named | None, live: LiveObject | None, strict: bool) -> Failure | None:
    if named is None or live is None:
        return None
    it = f"Its {named}" if role == "ServiceAccount" else f"It is bound to {named}, which"
    if not live.uid:
        return Failure(f"{role}Deleted", f"{it} is gone.")
    if named.uid and named.uid != live.uid:
        return Failure(
            f"{role}Replaced", f"{it} was replaced: the token is for UID {named.uid}, not {live.uid}."
        )
    return Failure(f"{role}Deleted", f"{it} is being deleted.") if live.terminating and strict else None


def _signed_elsewhere(found: Dependencies) -> Failure | None:
    if found.has_signing_key is not False:
        return None
    return Failure(
        "OtherCluster",
        "It is another cluster's: this one does not have the key that signed it. "
        "It may still work on its own cluster: check it with that one's --context. "
        "If it was issued here, this cluster was rebuilt or has retired the key.",
    )


def _not_yet_valid(claims: Claims, now: float) -> Failure | None:
    # The server allows a minute for skew.
    if claims.not_before is None or claims.not_before <= now + 60:
        return None
    return Failure("NotYetValid", f"It is not valid before {rfc3339(claims.not_before)}. Check the clocks.")
