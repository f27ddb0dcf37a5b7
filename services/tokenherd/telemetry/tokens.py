"""Counts ManagedTokens by the statuses that the watcher sees."""

import math
import time
from collections.abc import Iterator

from msgspec import Struct
from prometheus_client.core import Metric

from tokenherd.model.events.reasons import Reason
from tokenherd.model.events.types import instant_of
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.planning.status import conditions_of
from tokenherd.telemetry.metrics import gauge

OVERDUE_AFTER = 60  # Seconds past `renewAt`, since a renewal is always a little late.

_BANDS = {"expired": 0, "10m": 600, "1h": 3600, "24h": 86400, "7d": 7 * 86400, "later": math.inf}
_READY, _UNSEEN = "Delivered", "NotSeen"
_REASONS = {_READY, _UNSEEN, *Reason}


class _Summary(Struct, frozen=True, gc=False):
    reason: str
    renew_at: float
    expires_at: float | None  # None: it has no token.


class TokenTally:
    def __init__(self) -> None:
        self._owners: dict[Ref, _Summary] = {}

    def see(self, ref: Ref, owner: Snapshot | None) -> None:
        if owner is None:
            self._owners.pop(ref, None)
            return
        status = owner.fields.get("status") or {}
        reason = next((c.get("reason") for c in conditions_of(owner) if c.get("type") == "Ready"), _UNSEEN)
        self._owners[ref] = _Summary(
            str(reason) if reason in _REASONS else "Other",
            _instant(status.get("renewAt", "")),
            _instant(status.get("expiresAt", "")) if "tokenID" in status else None,
        )

    def metrics(self) -> Iterator[Metric]:
        now, overdue = time.time(), 0
        bands, reasons = dict.fromkeys((*_BANDS, "never"), 0), {_READY: 0}
        for owner in self._owners.values():
            reasons[owner.reason] = reasons.get(owner.reason, 0) + 1
            if owner.expires_at is not None:
                left = owner.expires_at - now
                bands[next((band for band, limit in _BANDS.items() if left < limit), "never")] += 1
                overdue += now > owner.renew_at + OVERDUE_AFTER
        yield gauge("tokenherd_tokens", "Current tokens, by time to expiry.", "expires_in", bands)
        yield gauge("tokenherd_tokens_overdue", "Tokens that should have been renewed.", "", {(): overdue})
        yield gauge("tokenherd_managedtokens", "ManagedTokens, by their Ready reason.", "reason", reasons)


def _instant(text: str) -> float:
    """A legacy token has no times, and the API server takes some that are not RFC 3339."""
    try:
        return instant_of(text).timestamp()
    except ValueError:
        return math.inf
