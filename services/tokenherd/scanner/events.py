"""The events that a held token calls for. They follow from its state, so a restart gives the same ids."""

import hashlib
import math
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tokenherd.diagnose.jwt import Claims
from tokenherd.inventory.findings import Location
from tokenherd.inventory.report import Token
from tokenherd.model.events.reasons import Reason
from tokenherd.model.events.types import EventData, Object, Owner

LEAST_NOTICE = 600
MAX_EVENTS = 10_000  # Of one type, for one namespace, in a day.

_DAY = 86400
# A token that expired, or that never worked, was killed by nobody.
_KILLED_BY = {
    "ServiceAccountDeleted": Reason.ACCOUNT_DELETED,
    "ServiceAccountReplaced": Reason.ACCOUNT_REPLACED,
    "BoundObjectDeleted": Reason.BOUND_OBJECT_DELETED,
    "BoundObjectReplaced": Reason.BOUND_OBJECT_REPLACED,
    "MarkedInvalid": Reason.LEGACY_TOKEN_INVALIDATED,
    "OtherCluster": Reason.SIGNING_KEY_RETIRED,
}


class DueEvent(NamedTuple):
    what: str
    reason: Reason
    # Tells one event of a type from the next. Only a legacy token that was marked invalid can die twice.
    occasion: str = ""

    def id(self, installation: str, owner: Owner, digest: str) -> str:
        parts = "\n".join((installation, self.what, self.occasion, owner.uid, digest))
        return str(uuid.UUID(bytes=hashlib.sha256(parts.encode()).digest()[:16]))


def expiring_from(claims: Claims, notice: float) -> float:
    if claims.expires is None:
        return math.inf
    life = math.inf if claims.not_before is None else claims.expires - claims.not_before
    return claims.expires - min(notice, max(life / 5, LEAST_NOTICE))


def is_expiring(token: Token, claims: Claims, notice: float, now: float) -> bool:
    return token.state != "dead" and expiring_from(claims, notice) <= now < (claims.expires or 0)


def events_due(token: Token, *, expiring: bool, invalid_since: str) -> Iterator[DueEvent]:
    yield DueEvent("token.discovered", Reason.TOKEN_FOUND)
    if expiring:
        yield DueEvent("token.expiring", Reason.EXPIRES_SOON)
    if token.state == "dead" and (reason := _KILLED_BY.get(token.reason)):
        is_marked = reason is Reason.LEGACY_TOKEN_INVALIDATED
        yield DueEvent("token.invalidated", reason, invalid_since if is_marked else "")


def data_of(due: DueEvent, token: Token, owner: Owner, locations: list[Location]) -> EventData:
    """Of the token it has only claims, and of its holder only names."""
    account = token.account
    return EventData(
        owner=owner,
        object=Object(token.cluster or "", account.kind, account.namespace, account.name, account.uid),
        reason=due.reason,
        message=token.message,
        token_id=token.token_id,
        expires_at=token.expires_at,
        audiences=token.audiences or None,
        state=token.state,
        keys=tuple(each.key for each in locations[:32]),
    )


class EventLimit:
    """Keeps one namespace from pushing the others' history out of the audit stream."""

    def __init__(self) -> None:
        self._day, self._counts = 0, Counter[tuple[str, str]]()

    def allows(self, namespace: str, what: str, now: float) -> bool:
        if (day := int(now // _DAY)) != self._day:
            self._day, self._counts = day, Counter()
        self._counts[namespace, what] += 1
        return self._counts[namespace, what] <= MAX_EVENTS

    @property
    def ends_at(self) -> float:
        return (self._day + 1) * _DAY
