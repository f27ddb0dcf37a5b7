"""Why a token does not work, from what a server answered and what its cluster holds."""

from msgspec import Struct, field

from tokenherd.diagnose.jwt import Claims, Named
from tokenherd.diagnose.validity import Cause, Dependencies, expired, lost_object, why_dead
from tokenherd.model.text.times import rfc3339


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
    found: Dependencies = Dependencies()
    withheld: bool = False  # No server saw it, and `found` is enough to judge it by.
    untrusted: str = ""  # Why a client with its kubeconfig would refuse the server's certificate.
    notes: tuple[str, ...] = ()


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
    claims, notes, found = seen.claims or Claims(), seen.notes, seen.found
    cause = _cause(claims, seen)
    if cause and seen.accepted:
        notes += ("The API server still accepts it from its cache, for up to about 10 s.",)
    if not cause and any(each and each.terminating for each in (found.account, found.bound_to)):
        notes += ("Its account or bound object is being deleted, so it stops working within a minute.",)
    if seen.untrusted and cause and cause.reason != "Refused":
        notes += (f"Its kubeconfig does not trust the server either: {seen.untrusted}.",)
    elif seen.untrusted:
        notes += () if cause else ("The token itself is good.",)
        advice = "Take a new copy of the kubeconfig, or correct its CA or server."
        cause = Cause("ServerNotTrusted", f"Its kubeconfig does not work: {seen.untrusted}. {advice}")
    works = f"It is good for the audience {seen.audience}." if seen.audience else "The API server accepts it."
    if seen.withheld and found.bound_to:
        works = "Its Secret holds it and its ServiceAccount is the same, so the API server would accept it."
        used = f"last used on {found.bound_to.last_used}" if found.bound_to.last_used else "never seen in use"
        notes += (f"It was {used}. It was not tried, since that would count as a use.",)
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
        current_account_uid=found.account.uid if found.account else "",
        bound_to=claims.bound_to,
        notes=notes,
    )


def _cause(claims: Claims, seen: Evidence) -> Cause | None:
    if seen.accepted:
        # Against an acceptance, only a lost object counts. Of time and audience, the server is the judge.
        return lost_object(claims, seen.found, spare_terminating=True)
    if seen.good_for_own_audiences:
        return expired(claims, seen.now) or _for_another_audience(claims, seen)
    cause = why_dead(claims, seen.found, seen.now)
    if cause or seen.withheld:
        return cause
    refused = Cause("Refused", f"The API server refuses it{f': {seen.refusal}' if seen.refusal else ''}.")
    return (
        refused if seen.accepted is None else _for_another_audience(claims, seen) or _damaged(seen) or refused
    )


def _for_another_audience(claims: Claims, seen: Evidence) -> Cause | None:
    # Unless it is told otherwise, an API server's audience is its issuer.
    unlisted = (
        bool(claims.account and claims.audiences) and (seen.audience or claims.issuer) not in claims.audiences
    )
    if not (unlisted if seen.good_for_own_audiences is None else seen.good_for_own_audiences):
        return None
    wanted, named = seen.audience or "the API server", ", ".join(claims.audiences) or "the API server"
    return Cause("WrongAudience", f"Its audience is {named}, not {wanted}.")


def _damaged(seen: Evidence) -> Cause | None:
    if seen.claims is None:
        return Cause(
            "Unrecognised", "It is no JWT, or only a part of one, and the API server does not know it."
        )
    if seen.found.has_signing_key and "cryptographic" in seen.refusal:
        return Cause("BadSignature", "Its signature does not fit: it was cut short or changed.")
    return None
