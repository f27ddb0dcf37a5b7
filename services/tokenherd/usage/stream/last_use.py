"""Tells a token that was not used from one whose use nobody would have seen."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from tokenherd.model.last_use import MAX_SILENCE, NOT_OBSERVED, LastUse
from tokenherd.usage.stream.batch import Period
from tokenherd.usage.stream.projection import Seen
from tokenherd.usage.tally import EARLIEST
from tokenherd.usage.uses import Credential


class Lifetime(Struct, frozen=True):
    """A token to ask about."""

    cluster: str
    credential: Credential
    start: datetime | None = None  # None if it is not known.
    end: datetime | None = None


def issued_credential(namespace: str, account: str, token_id: str, legacy_secret: str | None) -> Credential:
    """As an audit log names a token that tokenherd delivered. A legacy token's id is tokenherd's own."""
    if token_id.startswith("legacy-"):
        return Credential(namespace, account, secret=legacy_secret or "")
    return Credential(namespace, account, token_id)


def last_use_of(
    token: Lifetime, seen: Seen | None, unnamed: Seen | None, observed: Sequence[Period], now: datetime
) -> LastUse:
    """`unnamed` is the account's last use by a token that the log did not name."""
    start, end = token.start or EARLIEST, min(token.end or now, now)
    if not token.credential.is_named:
        return NOT_OBSERVED
    # A Secret's name can pass to another token.
    if seen and token.credential.secret and token.end and seen.last > token.end:
        return NOT_OBSERVED
    if seen and not (token.credential.secret and seen.last < start):
        return LastUse("used", seen.last, seen.address)
    periods = [
        (max(first, start), min(last, end)) for first, last in observed if first <= end and last >= start
    ]
    if not periods or (unnamed and unnamed.last >= start):
        return NOT_OBSERVED
    first, last = periods[-1]
    # The API server holds events back for a while, so the very end of a living token is never in yet.
    if any(began <= start for began, ended in observed if ended >= last) and end - last <= MAX_SILENCE:
        return LastUse("notUsed")
    return LastUse("notUsed", observed_from=first, observed_to=last)
