"""Adds up audit events, in memory that grows with the tokens and their clients, and not with the log."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import IO

from msgspec import Struct
from msgspec.structs import replace

from tokenherd.model.permissions import ACCOUNT_PREFIX, Permission
from tokenherd.usage.distinct import BUCKET_OF, Buckets, DistinctRequests
from tokenherd.usage.reading.event import AuditEvent
from tokenherd.usage.uses import Credential, Issue, Use, action_of, issue_of, use_of

# A client chooses its user agent and what it asks for. Each time that a token has this many more rows, its
# further ones are told apart by less.
MAX_ROWS = 1000
OTHER = "(other)"

EARLIEST, LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)

_MAX_REMEMBERED = 10_000


class Selection(Struct, frozen=True, kw_only=True):
    token: str = ""  # An id, or the Secret of a legacy token.
    namespace: str = ""
    account: str = ""
    since: datetime = EARLIEST
    until: datetime = LATEST

    def includes(self, credential: Credential) -> bool:
        return (
            self.token in ("", credential.token_id, credential.secret)
            and self.namespace in ("", credential.namespace)
            and self.account in ("", credential.account)
        )

    def wants_actions_of(self, credential: Credential) -> bool:
        return bool(self.token or self.account) and self.includes(credential)

    def in_time(self, events: list[AuditEvent]) -> list[AuditEvent]:
        if (self.since, self.until) == (EARLIEST, LATEST):
            return events
        return [event for event in events if self.since <= event.at <= self.until]


class Row(Struct, gc=False):
    use: Use
    number: int
    buckets: Buckets
    salt: int  # Requests of two tokens are never the same one.
    wants_action: bool
    first: datetime = LATEST
    last: datetime = EARLIEST
    requests: int = 0


class Subtotal(Struct):
    """A tally as it passes to another process, less its file."""

    rows: list[tuple[Use, datetime, datetime]]
    offsets: "array[int]"
    covers: tuple[datetime, datetime]
    issues: dict[str, Issue]
    merged: set[Credential]


class Tally:
    """Rows of other tokens than the selected one are kept too, since a finding compares tokens."""

    def __init__(self, selection: Selection, spill: IO[bytes]) -> None:
        self.selection = selection
        self.first, self.last = LATEST, EARLIEST
        self.issues: dict[str, Issue] = {}
        self.merged: set[Credential] = set()  # Those that passed MAX_ROWS.
        self._distinct = DistinctRequests(spill)
        self._rows: dict[Use, Row] = {}
        self._row_counts = Counter[Credential]()
        self._remembered: dict[object, Row] = {}

    def add(self, events: list[AuditEvent]) -> None:
        """This loop sets the speed, so it calls nothing for an event that is like an earlier one."""
        if not (events := self.selection.in_time(events)):
            return
        times = [event.at for event in events]
        self.cover(min(times), max(times))
        remembered = self._remembered
        for event in events:
            user, annotations = event.user, event.annotations
            if user.username and not user.username.startswith(ACCOUNT_PREFIX):
                if annotations and annotations.issued:
                    self.add_issue(issue_of(event))
                continue
            key = (user, event.addresses, event.agent, event.status, annotations, event.impersonated)
            row = remembered.get(key)
            if row is None and (row := self._row_of(event, key)) is None:
                continue
            if row.wants_action:
                row = self._row(replace(row.use, action=action_of(event)))
            at = event.at
            if at > row.last:
                row.last = at
            if at < row.first:
                row.first = at
            # A duration is hashed in half the time of an instant.
            request = hash((event.id, event.known_by_id or at - EARLIEST, row.salt))
            bucket = row.buckets[request & BUCKET_OF]
            bucket.append(request)
            bucket.append(row.number)
        self._distinct.added(len(events))

    def add_sum(self, use: Use, first: datetime, last: datetime, requests: Sequence[int]) -> None:
        """Requests that were added up before, each by its hash."""
        if first <= self.selection.until and last >= self.selection.since:
            row = self._row(
                use if self.selection.wants_actions_of(use.credential) else replace(use, action=None)
            )
            row.first, row.last = min(row.first, first), max(row.last, last)
            for request in requests:
                row.buckets[request & BUCKET_OF].extend((request, row.number))
            self._distinct.added(len(requests))

    def add_issue(self, issue: Issue | None) -> None:
        if issue:
            self.issues[issue.credential.token_id] = issue

    def cover(self, first: datetime, last: datetime) -> None:
        first, last = max(first, self.selection.since), min(last, self.selection.until)
        if first <= last:
            self.first, self.last = min(self.first, first), max(self.last, last)

    def subtotal(self) -> Subtotal:
        rows = [(row.use, row.first, row.last) for row in self._rows.values()]
        return Subtotal(rows, self._distinct.write_all(), (self.first, self.last), self.issues, self.merged)

    def include(self, other: Subtotal, spill: IO[bytes]) -> None:
        numbers = []
        for use, first, last in other.rows:
            row = self._row(use)
            row.first, row.last = min(row.first, first), max(row.last, last)
            numbers.append(row.number)
        self._distinct.include(spill, other.offsets, numbers)
        self.cover(*other.covers)
        self.issues |= other.issues
        self.merged |= other.merged

    def rows(self) -> Iterable[Row]:
        """Call it once, at the end."""
        counts = self._distinct.by_row()
        return [
            replace(row, requests=counts[row.number]) for row in self._rows.values() if counts[row.number]
        ]

    def _row_of(self, event: AuditEvent, key: object) -> Row | None:
        if (use := use_of(event)) is None:
            return None
        row = self._row(use)
        if issue := issue_of(event):
            self.add_issue(issue)
        else:
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            self._remembered[key] = row
        return row

    def _row(self, use: Use) -> Row:
        if row := self._rows.get(use):
            return row
        credential = use.credential
        wants_action = use.action is None and self.selection.wants_actions_of(credential)
        if excess := self._row_counts[credential] // MAX_ROWS:
            self.merged.add(credential)
            use = _blurred(use, excess)
        if use not in self._rows:
            self._row_counts[credential] += 1
            buckets = self._distinct.unanswered if use.outcome == "unanswered" else self._distinct.answered
            salt = hash((credential.namespace, credential.account, credential.token_id))
            self._rows[use] = Row(use, len(self._rows), buckets, salt, wants_action)
        return self._rows[use]


def _blurred(use: Use, steps: int) -> Use:
    """The address goes last, since it is the one thing that a client cannot choose."""
    action = use.action and use.action._replace(name=use.action.name and OTHER)
    if steps == 1:
        return replace(use, action=action, impersonated=use.impersonated and OTHER)
    action = action and Permission("", "", OTHER, "", OTHER)
    address = use.address if steps == 2 else OTHER
    return replace(use, address=address, agent=OTHER, impersonated=use.impersonated and OTHER, action=action)
