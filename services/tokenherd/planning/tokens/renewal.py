"""When a token must be replaced. These checks see facts about the token, never the token."""

from msgspec import Struct

from tokenherd.model.events.reasons import Reason
from tokenherd.model.objects import Snapshot
from tokenherd.model.text.names import fingerprint
from tokenherd.model.tokens import TokenRecord, delivery_in, record_on
from tokenherd.planning.desired import Token

RENEW_FROM, RENEW_BY = 0.7, 0.8  # Shares of the granted life.

SOONEST_RENEWAL = 10  # Seconds after a token is issued.
SHORTEST_LIFETIME = 600  # The API server grants no less.
# The last token expires this much early, since its request takes time and clocks are read in seconds.
END_MARGIN = 5

MOST_CLOCK_SKEW = 3600

DAMAGE = (Reason.SECRET_MISSING, Reason.SECRET_DAMAGED, Reason.ANCHOR_DELETED, Reason.SIGNING_KEY_RETIRED)
FREE_REPAIRS = 8
LONGEST_REPAIR_WAIT = 300
REPAIR_COUNT_RESET = 600  # After this long with no repair, the count starts again.


class Seen(Struct, frozen=True):
    desired: Token
    record: TokenRecord
    owner_uid: str
    account_uid: str
    secret: Snapshot | None
    anchor: Snapshot | None
    now: float
    legacy_id: str | None = None  # Of the long-lived token that should be delivered, if any.
    revoked: bool = False
    key_retired: bool = False


def renew_at(record: TokenRecord) -> int:
    """The usual time. The jitter comes from the token's id, so workers agree and a fleet spreads out."""
    jitter = int(fingerprint(record.id, length=8), 16) / 16**8
    return record.starts_at + int(record.granted * (RENEW_FROM + jitter * (RENEW_BY - RENEW_FROM)))


def due_at(record: TokenRecord, token: Token) -> int | None:
    """When it is renewed. None if it lasts for as long as the access does."""
    if token.ends_at is not None and record.ends_at >= token.ends_at - END_MARGIN - 2:
        return None
    before = token.renew_before
    # `renewBefore` was chosen for the life that was asked for, and the API server may grant far less.
    if before is None or (record.granted < token.lifetime and before > record.granted / 2):
        return renew_at(record)
    return record.starts_at + max(int(record.granted - before), SOONEST_RENEWAL)


def is_early(record: TokenRecord | None, token: Token, now: float) -> bool:
    """Whether only `renewBefore` can have made it due."""
    return bool(record and token.renew_before and record.starts_at <= now < renew_at(record))


def lifetime_to_ask(token: Token, now: float) -> int:
    if token.ends_at is None:
        return token.lifetime
    return min(token.lifetime, max(int(token.ends_at - now) - END_MARGIN, SHORTEST_LIFETIME))


def outlives_access(record: TokenRecord, token: Token, now: float) -> bool:
    """Whether it was issued before the end was set so early, and a token issued now would expire sooner."""
    if token.ends_at is None or record.legacy or record.granted <= SHORTEST_LIFETIME:
        return False
    return record.ends_at > max(token.ends_at, now + SHORTEST_LIFETIME)


def why_replace(seen: Seen) -> Reason | None:
    """The first cause that holds."""
    record, desired = seen.record, seen.desired
    due = due_at(record, desired)
    causes = (
        (Reason.OWNER_REPLACED, record.owner_uid != seen.owner_uid),
        (Reason.SPEC_CHANGED, record.account != desired.account),
        (Reason.ACCOUNT_REPLACED, record.account_uid != seen.account_uid),
        (Reason.SECRET_MISSING, seen.secret is None),
        (Reason.SECRET_DAMAGED, _secret_is_damaged(seen)),
        (Reason.LEGACY_TOKEN_CHANGED, seen.legacy_id != (record.id if record.legacy else None)),
        (None, record.legacy),
        (Reason.REVOCATION_REQUESTED, seen.revoked),
        (Reason.ROTATION_REQUESTED, desired.requests.rotate not in ("", record.requests.rotate)),
        (Reason.RENEWAL_DUE, not record.starts_at - MOST_CLOCK_SKEW <= seen.now < record.ends_at),
        (Reason.ANCHOR_DELETED, not holds(seen.anchor, record)),
        (Reason.SIGNING_KEY_RETIRED, seen.key_retired),
        (Reason.SPEC_CHANGED, (record.lifetime, record.audiences) != (desired.lifetime, desired.audiences)),
        (Reason.SPEC_CHANGED, outlives_access(record, desired, seen.now)),
        (Reason.RENEWAL_DUE, due is not None and seen.now >= due),
    )
    return next((reason for reason, found in causes if found), None)


def holds(anchor: Snapshot | None, record: TokenRecord) -> bool:
    return anchor is not None and anchor.uid == record.anchor_uid and not anchor.terminating


def repairs_in_a_row(record: TokenRecord, now: float) -> int:
    return record.repairs if abs(now - record.starts_at) < REPAIR_COUNT_RESET else 0


def next_repair_at(record: TokenRecord, now: float) -> float:
    """Something that fights over the Secret or its anchor must not get a token a millisecond."""
    excess = repairs_in_a_row(record, now) - FREE_REPAIRS
    return record.starts_at + min(2 << min(excess, 10), LONGEST_REPAIR_WAIT) if excess >= 0 else now


def _secret_is_damaged(seen: Seen) -> bool:
    if seen.secret is None:
        return False
    delivery = delivery_in(seen.secret)
    if delivery is None or seen.secret.digest not in (delivery.digest, delivery.token_digest or None):
        return True
    # The two records differ when one was edited, or when an older copy of the Secret was put back.
    on_anchor = record_on(seen.anchor) if seen.anchor else None
    return on_anchor is not None and on_anchor != delivery.token
