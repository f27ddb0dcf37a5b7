"""Judging a token from its claims and the objects that it depends on, without presenting it."""

from msgspec import Struct

from tokenherd.diagnose.jwt import Claims, Named
from tokenherd.model.marks import ANCHOR_PREFIX
from tokenherd.model.text.times import rfc3339
from tokenherd.model.tokens import LEGACY_INVALID

LAST_USED = "kubernetes.io/legacy-token-last-used"


class Present(Struct, frozen=True):
    uid: str  # Empty: there is no object of that name.
    terminating: bool = False
    # Of a legacy token's Secret.
    holds_token: bool = True
    invalid_since: str = ""
    last_used: str = ""


class Dependencies(Struct, frozen=True):
    """What one cluster has of all that a token needs. None stands for what could not be read."""

    has_signing_key: bool | None = None
    account: Present | None = None
    bound_to: Present | None = None


class Cause(Struct, frozen=True):
    reason: str
    message: str


def why_dead(claims: Claims, found: Dependencies, now: float) -> Cause | None:
    """None if nothing that was read speaks against it. Its audience and signature are not looked at."""
    return (
        expired(claims, now)
        or _signed_elsewhere(found)
        or lost_object(claims, found)
        or _not_yet_valid(claims, now)
    )


def is_fully_read(claims: Claims, found: Dependencies) -> bool:
    """Whether a token with no cause of death can be called alive."""
    return found.account is not None and (claims.bound_to is None or found.bound_to is not None)


def expired(claims: Claims, now: float) -> Cause | None:
    if claims.expires is None or now < claims.expires:
        return None
    return Cause("Expired", f"It expired at {rfc3339(claims.expires)}.")


def lost_object(claims: Claims, found: Dependencies, *, spare_terminating: bool = False) -> Cause | None:
    """A terminating object kills a legacy token at once, and any other within a minute."""
    strict, bound, secret = claims.legacy or not spare_terminating, claims.bound_to, found.bound_to
    if cause := _gone("ServiceAccount", claims.account, found.account, strict):
        return cause
    if cause := _gone("BoundObject", bound, secret, strict):
        is_anchor = bound and bound.name.startswith(ANCHOR_PREFIX)
        more = " That is tokenherd's anchor: the token was revoked." if is_anchor else ""
        return Cause(cause.reason, cause.message + more)
    if secret and not secret.holds_token:
        return Cause(
            "BoundObjectReplaced", f"Its {bound} holds another token: it was replaced, or this copy changed."
        )
    if secret and secret.invalid_since:
        return Cause(
            "MarkedInvalid",
            f"Its {bound} has the label {LEGACY_INVALID}={secret.invalid_since}. Removing that revives it.",
        )
    return None


def _gone(role: str, named: Named | None, present: Present | None, strict: bool) -> Cause | None:
    if named is None or present is None:
        return None
    it = f"Its {named}" if role == "ServiceAccount" else f"It is bound to {named}, which"
    if not present.uid:
        return Cause(f"{role}Deleted", f"{it} is gone.")
    if named.uid and named.uid != present.uid:
        return Cause(
            f"{role}Replaced", f"{it} was replaced: the token is for UID {named.uid}, not {present.uid}."
        )
    return Cause(f"{role}Deleted", f"{it} is being deleted.") if present.terminating and strict else None


def _signed_elsewhere(found: Dependencies) -> Cause | None:
    if found.has_signing_key is not False:
        return None
    return Cause(
        "OtherCluster",
        "It is another cluster's: this one does not have the key that signed it. "
        "It may still work on its own cluster: check it with that one's --context. "
        "If it was issued here, this cluster was rebuilt or has retired the key.",
    )


def _not_yet_valid(claims: Claims, now: float) -> Cause | None:
    # The server allows a minute for skew.
    if claims.not_before is None or claims.not_before <= now + 60:
        return None
    return Cause("NotYetValid", f"It is not valid before {rfc3339(claims.not_before)}. Check the clocks.")
