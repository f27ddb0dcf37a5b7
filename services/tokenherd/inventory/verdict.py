"""A token's state, from what each of the given clusters knows of it."""

from collections.abc import Sequence
from typing import NamedTuple

from tokenherd.diagnose.jwt import Claims
from tokenherd.diagnose.validity import BAD_SIGNATURE, CAUSE_UNKNOWN, Dependencies, is_fully_read, why_dead
from tokenherd.inventory.findings import Found
from tokenherd.inventory.report import State, Token
from tokenherd.model.marks import ANCHOR_PREFIX
from tokenherd.model.text.times import rfc3339


class Evidence(NamedTuple):
    """What one cluster knows of a token."""

    cluster: str
    now: float  # By its clock.
    signed: bool | None  # One of its keys verifies the token. None: they could not be read.
    has_named_key: bool  # It has the key that the token's header names.
    objects: Dependencies


class _Verdict(NamedTuple):
    state: State
    reason: str
    message: str
    evidence: Evidence | None = None


def judge(found: Found, clusters: Sequence[Evidence]) -> Token:
    claims = found.claims
    assert claims.account
    state, reason, message, evidence = _verdict(found, clusters)
    secret = evidence.objects.bound_to if evidence else None
    return Token(
        token_id=found.id,
        state=state,
        reason=reason,
        message=message,
        account=claims.account,
        cluster=evidence.cluster if evidence else None,
        issuer=claims.issuer[:253],
        audiences=tuple(each[:253] for each in claims.audiences[:32]),
        legacy=claims.legacy,
        bound_to=claims.bound_to,
        expires_at=None if claims.expires is None else rfc3339(claims.expires),
        last_used=(secret.last_used or None) if secret and secret.holds_token else None,
        managed=found.delivered or bool(claims.bound_to and claims.bound_to.name.startswith(ANCHOR_PREFIX)),
        found_in=tuple(sorted(set(found.locations))),
    )


def _verdict(found: Found, clusters: Sequence[Evidence]) -> _Verdict:
    def has_its_account(evidence: Evidence) -> bool:
        live, named = evidence.objects.account, found.claims.account
        return bool(live and named and live.uid and live.uid == named.uid)

    # Clusters can share a key. Then the token is that one's which has its account, or may have it.
    if signers := [each for each in clusters if each.signed]:
        home = max(signers, key=lambda each: (has_its_account(each), each.objects.account is None))
        return _where_signed(found.claims, home)
    if claimed := next((each for each in clusters if each.has_named_key), None):
        return _Verdict("dead", BAD_SIGNATURE.reason, BAD_SIGNATURE.message, claimed)
    if home_by_uid := next(filter(has_its_account, clusters), None):
        return _where_unverified(found.claims, home_by_uid)
    if not clusters or any(each.signed is None for each in clusters):
        return _unknown("Without the signing keys, it is not known whose token this is.")
    message = "It is signed by another cluster, or by a key that this one no longer has."
    return _Verdict("foreign", "OtherCluster", message)


def _where_signed(claims: Claims, home: Evidence) -> _Verdict:
    if failure := why_dead(claims, home.objects, home.now):
        return _Verdict("dead", failure.reason, failure.message, home)
    if not is_fully_read(claims, home.objects):
        unread = claims.bound_to if home.objects.account else claims.account
        return _unknown(f"Its {unread} could not be read.", home)
    return _Verdict("alive", "Accepted", "Its signature fits, and all that it depends on exists.", home)


def _where_unverified(claims: Claims, home: Evidence) -> _Verdict:
    """Only the account's UID says that the token is this cluster's."""
    if home.signed is False:
        return _unknown("Its account exists, but the cluster's published keys did not sign it.", home)
    if failure := why_dead(claims, home.objects, home.now):
        return _Verdict("dead", failure.reason, failure.message, home)
    return _unknown("Its account exists, but the cluster's keys could not be read.", home)


def _unknown(message: str, home: Evidence | None = None) -> _Verdict:
    return _Verdict("unknown", CAUSE_UNKNOWN, message, home)
