"""The record of TOKENHERD_USAGE: some hundred audit events, added up."""

import struct
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from tokenherd.model.last_use import MAX_SILENCE
from tokenherd.model.text.versioned_json import FORMAT
from tokenherd.usage.reading.event import AuditEvent, Instant
from tokenherd.usage.tally import Tally
from tokenherd.usage.uses import Issue, Use, action_of, issue_of, use_of

MAX_EVENTS = 400  # As many as an API server sends at once.

Period = tuple[Instant, Instant]


class Summed(Struct, array_like=True):
    """Like requests, within one minute."""

    use: Use
    first: Instant
    last: Instant
    # 8 bytes of each request's hash. By these a reader counts it once, whichever batches have its stages.
    requests: bytes


class Batch(Struct, kw_only=True):
    v: int = FORMAT
    covers: Period
    observed: Annotated[list[Period], Meta(max_length=MAX_EVENTS)]  # When any use would have shown.
    sums: list[Summed]
    issues: list[Issue]

    def add_to(self, tally: Tally) -> None:
        tally.cover(*self.covers)
        for each in self.sums:
            requests = struct.unpack_from(f"<{len(each.requests) // 8}q", each.requests)
            tally.add_sum(each.use, each.first, each.last, requests)
        for issue in self.issues:
            tally.add_issue(issue)


def batch_of(events: Sequence[AuditEvent], *, has_reads: bool = True) -> Batch:
    """A log without reads can show that a token was used, but never that it was not."""
    sums: dict[tuple[Use, float], Summed] = {}
    for event in events:
        if (use := use_of(event)) is None:
            continue
        credential, at = use.credential, event.at.timestamp()
        use = replace(use, action=action_of(event)) if credential.account else use
        whose = f"{credential.namespace} {credential.account} {credential.token_id}"
        name = f"{event.id} {event.known_by_id or at} {whose}"
        summed = sums.setdefault((use, at // 60), Summed(use, event.at, event.at, b""))
        summed.first, summed.last = min(summed.first, event.at), max(summed.last, event.at)
        summed.requests += blake2b(name.encode(), digest_size=8).digest()
    times = [event.at for event in events]
    # The end of a watch is logged long after its request, and says nothing of the time between.
    logged = (event.logged_at or event.at for event in events)
    return Batch(
        covers=(min(times), max(times)),
        observed=joined((each, each) for each in logged) if has_reads else [],
        sums=list(sums.values()),
        issues=list(filter(None, map(issue_of, events))),
    )


def joined(periods: Iterable[Period]) -> list[Period]:
    result: list[Period] = []
    for start, end in sorted(periods):
        if result and start - result[-1][1] <= MAX_SILENCE:
            result[-1] = result[-1][0], max(result[-1][1], end)
        else:
            result.append((start, end))
    return result
