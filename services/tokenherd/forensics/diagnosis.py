"""Why a token does not work. Each check is named for a cause, and the first that finds one wins."""

from msgspec import Struct, field

from tokenherd.forensics.claims import Claims, Named
from tokenherd.model.marks import ANCHOR_PREFIX
from tokenherd.model.times import rfc3339


class Present(Struct, frozen=True):
    uid: str  # Empty: there is no object of that name.
    terminating: bool = False


class Evidence(Struct, frozen=True, kw_only=True):
    """None stands for what could not be found out."""

    claims: Claims | None
    now: float
    server: str
    accepted: bool | None
    user: str = ""
    refusal: str = ""  # In the server's words.
    audience: str | None = None  # The one that was asked about. None: the API server's own.
    good_for_own_audiences: bool | None = None
    signed_by_server: bool | None = None
    account: Present | None = None
    bound_to: Present | None = None
    notes: tuple[str, ...] = ()


class Cause(Struct, frozen=True):
    reason: str
    message: str


class Diagnosis(Struct, frozen=True, omit_defaults=True, kw_only=True, rename="camel"):
    works: bool
    reason: str
    message: str
    server: str
    user: str = ""
    token_id: str = field(default="", name="tokenID")
    issuer: str = ""
    audiences: tuple[str, ...] = ()
    expires_at: str | None = None
    legacy: bool = False
    account: Named | None = None
    current_account_uid: str = field(default="", name="currentAccountUID")
    bound_to: Named | None = None
    notes: tuple[str, ...] = ()


def diagnose(seen: Evidence) -> Diagnosis:
    claims, notes = seen.claims or Claims(), seen.notes
    # Against an acceptance, only a missing object counts. Of time and audience, the server is the judge.
    checks = (_account_is_gone, _bound_object_is_gone) if seen.accepted else _CAUSES
    cause = next(filter(None, (check(claims, seen) for check in checks)), None)
    if cause and seen.accepted:
        notes += ("The API server still accepts it from its cache, for up to about 10 s.",)
    elif not (cause or seen.accepted):
        cause = Cause("Refused", f"The API server refuses it{f': {seen.refusal}' if seen.refusal else ''}.")
    if not cause and any(each and each.terminating for each in (seen.account, seen.bound_to)):
        notes += ("Its account or bound object is being deleted, so it stops working within a minute.",)
    works = f"It is good for the audience {seen.audience}." if seen.audience else "The API server accepts it."
    return Diagnosis(
        works=cause is None,
        reason=cause.reason if cause else "Accepted",
        message=cause.message if cause else works,
        server=seen.server,
        user=seen.user,
        token_id=claims.token_id,
        issuer=claims.issuer,
        audiences=claims.audiences,
        expires_at=None if claims.expires is None else rfc3339(claims.expires),
        legacy=claims.legacy,
        account=claims.account,
        current_account_uid=seen.account.uid if seen.account else "",
        bound_to=claims.bound_to,
        notes=notes,
    )


def has_expired(claims: Claims | None, now: float) -> bool:
    return claims is not None and claims.expires is not None and claims.expires <= now


def _expired(claims: Claims, seen: Evidence) -> Cause | None:
    if not has_expired(claims, seen.now):
        return None
    return Cause("Expired", f"It expired at {rfc3339(claims.expires or 0)}.")


def _signed_elsewhere(claims: Claims, seen: Evidence) -> Cause | None:
    if seen.signed_by_server is not False:
        return None
    return Cause(
        "OtherCluster",
        f"It is another cluster's: {seen.server} does not have the key that signed it. "
        "It may still work on its own cluster: check it with that one's --context. "
        "If it was issued here, that cluster was rebuilt or has retired the key.",
    )


def _account_is_gone(claims: Claims, seen: Evidence) -> Cause | None:
    return _gone("ServiceAccount", claims.account, seen.account, seen)


def _bound_object_is_gone(claims: Claims, seen: Evidence) -> Cause | None:
    cause = _gone("BoundObject", claims.bound_to, seen.bound_to, seen)
    if cause is None or claims.bound_to is None:
        return None
    is_anchor = claims.bound_to.name.startswith(ANCHOR_PREFIX)
    more = " That is tokenherd's anchor: the token was revoked." if is_anchor else ""
    return Cause(cause.reason, cause.message + more)


def _gone(role: str, named: Named | None, present: Present | None, seen: Evidence) -> Cause | None:
    if named is None or present is None:
        return None
    it = f"Its {named}" if role == "ServiceAccount" else f"It is bound to {named}, which"
    if not present.uid:
        return Cause(f"{role}Deleted", f"{it} is gone.")
    if named.uid and named.uid != present.uid:
        return Cause(
            f"{role}Replaced", f"{it} was replaced: the token is for UID {named.uid}, not {present.uid}."
        )
    if present.terminating and not seen.accepted and not seen.good_for_own_audiences:
        return Cause(f"{role}Deleted", f"{it} is being deleted.")
    return None


def _for_another_audience(claims: Claims, seen: Evidence) -> Cause | None:
    # Unless it is told otherwise, an API server's audience is its issuer.
    unlisted = (
        bool(claims.account and claims.audiences) and (seen.audience or claims.issuer) not in claims.audiences
    )
    if not (unlisted if seen.good_for_own_audiences is None else seen.good_for_own_audiences):
        return None
    wanted, named = seen.audience or "the API server", ", ".join(claims.audiences) or "the API server"
    return Cause("WrongAudience", f"Its audience is {named}, not {wanted}.")


def _not_yet_valid(claims: Claims, seen: Evidence) -> Cause | None:
    # The server allows a minute for skew.
    if claims.not_before is None or claims.not_before <= seen.now + 60:
        return None
    return Cause("NotYetValid", f"It is not valid before {rfc3339(claims.not_before)}. Check the clocks.")


def _damaged(claims: Claims, seen: Evidence) -> Cause | None:
    if seen.claims is None:
        return Cause(
            "Unrecognised", "It is no JWT, or only a part of one, and the API server does not know it."
        )
    if seen.signed_by_server and "cryptographic" in seen.refusal:
        return Cause("BadSignature", "Its signature does not fit: it was cut short or changed.")
    return None


_CAUSES = (
    _expired,
    _signed_elsewhere,
    _account_is_gone,
    _bound_object_is_gone,
    _for_another_audience,
    _not_yet_valid,
    _damaged,
)
