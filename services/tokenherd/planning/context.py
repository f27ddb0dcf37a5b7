"""What the planner's phases share: the inputs, and what they have found so far.

`before` is the journal's state from the last plan, and `state` is what this plan will store in its place.
"""

import copy
from dataclasses import dataclass, field

from tokenherd.model.bus.journal import JournalState
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.events.types import Cause
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.desired import DesiredState, Source, StatusState
from tokenherd.planning.lookups import PreflightResult
from tokenherd.planning.objects.ownership import Ownership
from tokenherd.planning.observed import ObservedState
from tokenherd.planning.steps import PendingEvent

UNWATCHED_RECHECK = 60
SHORTEST_BACKOFF, LONGEST_BACKOFF = 5, 300


@dataclass(frozen=True)
class Inputs:
    owner: Ref
    observed: ObservedState
    state: JournalState
    now: float
    began: float  # When the reconcile began. A write that fails during one waits for the next.
    plan_id: str
    restore_grace: float
    cause: Cause | None = None  # Copied to the events, and never read for a decision.
    label_keys: tuple[str, ...] = ()  # Of the owner's labels that are copied to the events.
    is_late: bool = False  # The work was interrupted, or has waited long.


@dataclass
class PlanContext:
    source: Source
    inputs: Inputs
    owner: Snapshot | None
    gone: bool = False
    desired: DesiredState = field(default_factory=DesiredState)
    observed_events: list[PendingEvent] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)  # Problems that leave the owner ready.
    notes: list[str] = field(default_factory=list)
    dependencies: set[Ref] = field(default_factory=set)
    delayed: set[Ref] = field(default_factory=set)  # Their writes wait for a rate limit.
    rewrite_waits: bool = False  # The Secret keeps its address and CA for now.
    preflight_result: PreflightResult | None = None
    due: float | None = None

    def __post_init__(self) -> None:
        self.observed = self.inputs.observed
        self.now = self.inputs.now
        self.before = self.inputs.state
        self.state = copy.copy(self.before)
        self.state.blocked_since = 0
        self.from_status = self.source.from_status(self.owner) if self.owner else StatusState()
        self.ownership = Ownership(
            self.inputs.owner,
            self.owner,
            self.observed,
            self.before,
            self.from_status,
            self.source.reaches_out,
            self.now + self.clock_offset(LOCAL),
        )

    def requeue_at(self, instant: float) -> None:
        self.due = instant if self.due is None else min(self.due, instant)

    def clock_offset(self, cluster: str | None = None) -> float:
        return self.observed.clock_offsets.get(cluster or self.state.cluster, 0)

    @property
    def server_now(self) -> float:
        """By the clock of the cluster that issues the owner's tokens."""
        return self.now + self.clock_offset()

    def requeue_at_server_time(self, instant: float) -> None:
        self.requeue_at(instant - self.clock_offset())

    def back_off(self) -> None:
        """Requeues the owner after as long as it has waited so far, which doubles the wait each time."""
        since = self.state.blocked_since = self.before.blocked_since or self.now
        self.requeue_at(self.now + min(max(self.now - since, SHORTEST_BACKOFF), LONGEST_BACKOFF))

    def blocked(self, reason: Reason, by: Ref, message: str) -> None:
        """Records a problem, and has the owner enqueued when the object that causes it changes."""
        self.observed.get_live(by)
        self.dependencies.add(by)
        self.problems.append(Problem(reason, by.key, message))
