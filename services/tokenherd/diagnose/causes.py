"""Why a token does not work, from what a server answered and what its cluster holds."""

from msgspec import Struct, field

from tokenherd.diagnose.jwt import Claims, Named
from tokenherd.diagnose.validity import (
    BAD_SIGNATURE,
    CAUSE_UNKNOWN,
    Dependencies,
    Failure,
    expired,
    lost_object,
    why_dead,
)
from tokenherd.model.text.times import rfc3339


class Evidence(Struct, frozen=True, kw_only=True):
    """What `check` found out about a token. None means unknown."""

    claims: Claims | None
    now: float
    server: str
    accepted: bool | None
    user: str = ""
    refusal: str = ""  # In the server's words.
    audience: str | None = None  # The one that was asked about. None: the API server's own.
    good_for_own_audiences: bool | None = None
    found: Dependencies = Dependencies()
    withheld: bool = False  # It was sent to no server, and `found` is enough for a verdict.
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


def diagnose(evidence: Evidence) -> Diagnosis:
    claims, notes, found = evidence.claims or Claims(), evidence.notes, evidence.found
    failure = _failure(claims, evidence)
    if failure and evidence.accepted:
        notes += ("The API server still accepts it from its cache, for up to about 10 s.",)
    if not failure and any(each and each.terminating for each in (found.account, found.bound_to)):
        notes += ("Its account or bound object is being deleted, so it stops working within a minute.",)
    if evidence.untrusted and failure and failure.reason != CAUSE_UNKNOWN:
        notes += (f"Its kubeconfig does not trust the server either: {evidence.untrusted}.",)
    elif evidence.untrusted:
        notes += () if failure else ("The token itself is good.",)
        advice = "Take a new copy of the kubeconfig, or correct its CA or server."
        failure = Failure("ServerNotTrusted", f"Its kubeconfig does not work: {evidence.untrusted}. {advice}")
    works = (
        f"It is good for the audience {evidence.audience}."
        if evidence.audience
        else "The API server accepts it."
    )
    if evidence.withheld and found.bound_to:
        works = "Its Secret holds it and its ServiceAccount is the same, so the API server would accept it."
        used = f"last used on {found.bound_to.last_used}" if found.bound_to.last_used else "never seen in use"
        notes += (f"It was {used}. It was not tried, since that would count as a use.",)
    return Diagnosis(
        works=failure is None,
        reason=failure.reason if failure else "Accepted",
        message=failure.message if failure else works,
        server=evidence.server,
        user=evidence.user,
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


def _failure(claims: Claims, evidence: Evidence) -> Failure | None:
    if evidence.accepted:
        # The server caches its answers, so it can miss a lost object. On time and audience it is right.
        return lost_object(claims, evidence.found, allow_terminating=True)
    if evidence.good_for_own_audiences:
        return expired(claims, evidence.now) or _for_another_audience(claims, evidence)
    failure = why_dead(claims, evidence.found, evidence.now)
    if failure or evidence.withheld:
        return failure
    refused = Failure(
        CAUSE_UNKNOWN, f"The API server refuses it{f': {evidence.refusal}' if evidence.refusal else ''}."
    )
    if evidence.accepted is None:
        return refused
    return _for_another_audience(claims, evidence) or _damaged(evidence) or refused


def _for_another_audience(claims: Claims, evidence: Evidence) -> Failure | None:
    # Unless it is told otherwise, an API server's audience is its issuer.
    unlisted = (
        bool(claims.account and claims.audiences)
        and (evidence.audience or claims.issuer) not in claims.audiences
    )
    if not (unlisted if evidence.good_for_own_audiences is None else evidence.good_for_own_audiences):
        return None
    wanted, named = evidence.audience or "the API server", ", ".join(claims.audiences) or "the API server"
    return Failure("WrongAudience", f"Its audience is {named}, not {wanted}.")


def _damaged(evidence: Evidence) -> Failure | None:
    if evidence.claims is None:
        return Failure(
            "Unrecognised", "It is no JWT, or only a part of one, and the API server does not know it."
        )
    if evidence.found.has_signing_key and "cryptographic" in evidence.refusal:
        return BAD_SIGNATURE
    return None
