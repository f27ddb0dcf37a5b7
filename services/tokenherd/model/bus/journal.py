"""What the journal holds for one owner.

Whoever can write to NATS can forge all of this. So it may delay work and shape events, and it never
decides a grant, a token or a deletion.
"""

from typing import Literal

from msgspec import Struct

from tokenherd.model.events.reasons import Problem
from tokenherd.model.events.types import Event
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.tokens import TokenRecord

# The names under which these fields are stored.
_STORED_AS = {
    "dependencies": "needs",
    "preflight_at": "judged_at",
    "state": "memory",
    "leased_until": "claimed_until",
    "observed_events": "findings",
    "pending_writes": "intents",
}


class Failure(Struct, frozen=True):
    """A write that failed. It is not tried again before its time, unless it would be a different write."""

    attempt: str
    problem: Problem
    since: float
    retry_at: float


class Asked(Struct, frozen=True, omit_defaults=True):
    """What an owner has asked for outside its namespace, besides the objects that it has."""

    addresses: tuple[Ref, ...] = ()
    since: int = 0  # When this record began. It knows nothing of older objects.
    unsure_until: int = 0  # Until then, such objects may yet be listed.
    forged: bool = False  # Other objects bear its marks. While they do, this record outlives the owner.


class JournalState(Struct, omit_defaults=True, rename=_STORED_AS):
    """What was true after the last reconcile."""

    owner_uid: str = ""
    owner_labels: dict[str, str] = {}  # For its events, which go on after it is deleted.
    generation: int = 0  # The last one that was applied in full.
    cluster: str = LOCAL  # Where the owner's account lives.
    objects: frozenset[Ref] = frozenset()
    asked: Asked | None = None
    dependencies: frozenset[Ref] = frozenset()
    account_uids: dict[str, str] = {}
    tokens: dict[str, TokenRecord] = {}  # Delivered and alive, by id.
    ended: frozenset[str] = frozenset()  # Ids of tokens whose end was already published.
    killed: dict[str, int] = {}  # When each token that died early would have expired, by id.
    failures: dict[str, Failure] = {}
    problems: frozenset[str] = frozenset()
    overdue: str = ""  # The id of the token that was reported as expiring.
    expired_at: float | None = None  # The end of its access, once that was reported.
    verdict: str = ""  # A digest of the last preflight's.
    preflight_at: float = 0
    failing_since: float = 0  # When the preflight began to fail as it does now.
    blocked_since: float = 0  # While it waits for something that may not come soon.
    forget_at: float = 0  # For an owner that is gone.
    repairs: int = 0  # How many reconciles in a row have repaired something; and of the last, when and what.
    repaired_at: float = 0
    repaired: Ref | None = None
    rewrites: int = 0  # Of the Secret for another address or CA, in a row; and when the last was.
    rewritten_at: float = 0


class PendingWrite(Struct, frozen=True, omit_defaults=True):
    """A write that may be under way, and the events that are owed if it happened."""

    plan: str
    verb: Literal["create", "update", "delete"]
    ref: Ref
    events: tuple[Event, ...]
    uid: str = ""  # Of the object before the write.
    stamp: str = ""  # The plan that had written it last.
    also: tuple[Ref, ...] = ()  # What the step makes on its way: an anchor.
    until: float = 0  # A write that got no answer can still land until then.


class Entry(Struct, frozen=True, omit_defaults=True, rename=_STORED_AS):
    v: int
    phase: Literal["planned", "done"]
    state: JournalState
    leased_until: float = 0
    observed_events: tuple[Event, ...] = ()  # Owed whatever becomes of the writes.
    pending_writes: tuple[PendingWrite, ...] = ()  # In a `done` entry: those of unknown outcome.
    # The rest is for the watcher, in a `done` entry: the state that was reconciled, and the timer.
    digest: str | None = None  # Empty: nothing is left of the owner, and the watcher deletes the entry.
    depends_on: frozenset[Ref] = frozenset()
    unavailable: frozenset[str] = frozenset()  # Other clusters, whose objects the digest leaves out.
    requeue_at: float | None = None
