"""The writes that a plan can ask for."""

from msgspec import Struct

from tokenherd.model.events.types import EventData
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.tokens import Requests
from tokenherd.planning.desired import Token


class PendingEvent(Struct, frozen=True):
    """An audit event that has no time or trace yet."""

    what: str
    data: EventData
    identity: str | None = None  # Events that share one get the same event id, whichever plan found them.


class _Step(Struct, frozen=True, kw_only=True):
    ref: Ref
    seen: Snapshot | None  # The write holds only if the object is still like this.
    events: tuple[PendingEvent, ...] = ()  # Published once the write succeeds.


class Write(_Step, frozen=True, kw_only=True):
    """Creates the object if none was seen, and else merges the body into it."""

    body: Json
    after: Ref | None = None  # Skipped if an earlier step found this object to be other than planned.


class Delete(_Step, frozen=True, kw_only=True):
    seen: Snapshot


class Issue(_Step, frozen=True, kw_only=True):
    """Makes an anchor, mints a token bound to it, and delivers that in the Secret at `ref`."""

    token: Token
    metadata: Json
    anchor: Ref
    anchor_metadata: Json
    account_uid: str
    owner_uid: str
    previous: str | None
    repairs: int
    requests: Requests
    now: float  # By the API server's clock.
    legacy: Snapshot | None = None  # Its token is copied instead, and no anchor is made.


class Rewrite(_Step, frozen=True, kw_only=True):
    """Writes the Secret's keys again from the template, with the token that it has."""

    seen: Snapshot
    token: Token


class Report(_Step, frozen=True, kw_only=True):
    seen: Snapshot
    status: Json


Step = Write | Delete | Issue | Rewrite | Report
