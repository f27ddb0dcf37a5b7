"""A plan in the making: the inputs that every phase shares, and what the phases have found.

Saving an object that is wanted again from a deletion that is already on its way.
"""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.events.types import Cause, EventData, Object, Owner
from tokenherd.model.journal import JournalState
from tokenherd.model.kinds import ACCOUNT, KINDS, MANAGED
from tokenherd.model.marks import ANCHOR_PREFIX, MARKS, SEAL, Marks
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import fingerprint
from tokenherd.model.tokens import delivery_in
from tokenherd.planning.desired import DesiredState, Source, StatusState
from tokenherd.planning.objects.ownership import OwnershipCheck, is_in_owners_namespace
from tokenherd.planning.observed import ObservedState, PreflightResult
from tokenherd.planning.steps import PendingEvent, Step, Write

UNWATCHED_RECHECK = 60
SHORTEST_BACKOFF, LONGEST_BACKOFF = 5, 300


@dataclass(frozen=True)
class Inputs:
    owner: Ref
    observed: ObservedState
    state: JournalState
    now: float
    began: float  # When the pass did. A write that fails during a pass waits for the next.
    plan_id: str
    restore_grace: float
    cause: Cause | None = None  # Copied to the events, and never read for a decision.


@dataclass
class PlanContext:
    source: Source
    inputs: Inputs
    owner: Snapshot | None
    gone: bool = False
    desired: DesiredState = field(default_factory=DesiredState)
    from_status: StatusState = field(default_factory=StatusState)
    observed_events: list[PendingEvent] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)  # Problems that leave the owner ready.
    notes: list[str] = field(default_factory=list)
    dependencies: set[Ref] = field(default_factory=set)
    delayed: set[Ref] = field(default_factory=set)  # Their writes wait for a rate limit.
    preflight_result: PreflightResult | None = None
    due: float | None = None

    def __post_init__(self) -> None:
        self.observed = self.inputs.observed
        self.now = self.inputs.now
        self.before = self.inputs.state
        self.state = copy.copy(self.before)
        self.state.blocked_since = 0
        # Both are worked out again once the source has said what is wanted.
        self._owned: tuple[DesiredState, dict[Ref, Snapshot]] | None = None
        self._last_footprint: OwnershipCheck | None = None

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
        """Records an obstacle, and asks to be woken when the object behind it changes."""
        self.observed.get_live(by)
        self.dependencies.add(by)
        self.problems.append(Problem(reason, by.key, message))

    def conflict(self, seen: Snapshot, way_out: str) -> None:
        others = ", ".join(sorted(map(str, self.observed.installation.owners_of(seen))))
        whose = f"belongs to {others}" if others else "was not made by this tokenherd, which leaves it alone"
        if theirs := self.observed.installation.other_on(seen):
            whose = (
                f"belongs to the tokenherd installation {theirs}, not to {self.observed.installation.name}"
            )
            way_out = f"Leave it as it is, and use --name {theirs}. Only one installation can serve an owner."
        self.blocked(Reason.CONFLICT, seen.ref, f"{seen.ref} {whose}. {way_out}")
        self.requeue_at(self.now + UNWATCHED_RECHECK)

    def can_create(self, ref: Ref) -> bool:
        forgotten = self.from_status.account_uids and not self.before.owner_uid
        was_there = forgotten or ref in self.before.objects or ref in self.before.dependencies
        if was_there and self.before.account_uids.get(ref.key) not in self.observed.deleted_uids:
            self.observed.get_live(ref)  # The view may only be behind, unless it has seen that very one go.
        if not ref.namespace:
            return True
        namespace = self.observed.get(ref.its_namespace)
        if namespace and not namespace.terminating:
            return True
        state = "is being deleted" if namespace else "does not exist"
        message = f"{ref.its_namespace} {state}. Create it, or name another."
        self.blocked(Reason.NAMESPACE_NOT_FOUND, ref.its_namespace, message)
        return False

    @cached_property
    def anchor_prefix(self) -> str:
        return f"{ANCHOR_PREFIX}{fingerprint(self.observed.installation.name, self.inputs.owner.key)}-"

    def is_anchor(self, ref: Ref) -> bool:
        return ref.kind == "Secret" and ref.name.startswith(self.anchor_prefix)

    def owns(self, seen: Snapshot, *, asked_for: bool = False) -> bool:
        return self._is_marked(seen, asked_for) and (asked_for or self._can_have(seen.ref, seen.created))

    @property
    def owned(self) -> dict[Ref, Snapshot]:
        if self._owned is None or self._owned[0] is not self.desired:
            ours = {ref: seen for ref, seen in self._marked.items() if self._can_have(ref, seen.created)}
            self._owned = self.desired, ours
        return self._owned[1]

    @property
    def on_unreachable_clusters(self) -> set[Ref]:
        """What may be the owner's, on clusters that cannot be read."""
        return {
            ref
            for ref in self.observed.marked
            if ref.cluster in self.observed.unavailable and self._can_have(ref)
        }

    def remember_objects(self) -> None:
        self.state.objects |= self.owned.keys()
        if self.source.reaches_out and not self.gone:
            self.state.asked = self._footprint.to_remember(self.state.objects, forged=self.is_impersonated)

    @property
    def is_impersonated(self) -> bool:
        return len(self._marked) > len(self.owned)

    def _is_marked(self, seen: Snapshot, asked_for: bool = False) -> bool:
        installation = self.observed.installation
        if self.is_anchor(seen.ref):
            # Its name says whose it is, so that spoiling its marks does not save its token.
            return installation.lost_its_marks(seen) or installation.marks_on(seen) is not None
        if marks := installation.marks_on(seen):
            return self.inputs.owner.key in marks.owners
        return asked_for and installation.lost_its_marks(seen)

    @cached_property
    def _marked(self) -> dict[Ref, Snapshot]:
        candidates = (
            self.observed.get(ref) for ref in sorted(self.observed.marked) if KINDS[ref.kind] in MANAGED
        )
        return {seen.ref: seen for seen in candidates if seen and self._is_marked(seen)}

    def _can_have(self, ref: Ref, created: float = 0) -> bool:
        if is_in_owners_namespace(self.inputs.owner, ref):
            return True
        is_delivered = ref.kind == "Secret" and not self.is_anchor(ref)  # That happens only at home.
        return self.source.reaches_out and not is_delivered and self._footprint.includes(ref, created)

    @property
    def _footprint(self) -> OwnershipCheck:
        if self._last_footprint is None or self._last_footprint.desired is not self.desired:
            self._last_footprint = OwnershipCheck(
                self.owner,
                self._marked,
                self.desired,
                self.from_status,
                self.before,
                self.anchor_prefix,
                self.now + self.clock_offset(LOCAL),
            )
        return self._last_footprint

    def metadata(self, ref: Ref, seen: Snapshot | None = None, marks: Marks | None = None) -> Json:
        """Our labels and annotations, and the ownerReferences if they must change."""
        installation, me = self.observed.installation, self.inputs.owner
        marks = marks or installation.mark(ref, me)
        labels = installation.labels(ref) | (self.desired.labels if me.key in marks.owners else {})
        metadata: Json = {"labels": labels, "annotations": {MARKS: versioned_json.dump(marks)}}
        before = list(seen.owner_references) if seen else []
        if (references := self._owner_references(before, marks)) != before:
            metadata["ownerReferences"] = references
        return metadata

    def _owner_references(self, before: list[Json], marks: Marks) -> list[Json]:
        """The garbage collector would delete a shared account with any one owner that it refers to."""
        me = self.inputs.owner
        if marks.owners != (me.key,):
            owners = {(owner.kind, owner.name) for owner in filter(None, map(Ref.from_key, marks.owners))}
            owners.add((me.kind, me.name))
            return [other for other in before if (other.get("kind"), other.get("name")) not in owners]
        if not (self.desired.controlled and self.owner):
            return before
        ours = {
            "apiVersion": self.owner.api_version or self.source.kind.api_version(),
            "kind": me.kind,
            "name": me.name,
            "uid": self.owner.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }
        others = [other for other in before if (other.get("kind"), other.get("name")) != (me.kind, me.name)]
        return before if ours in before else [*others, ours]

    def event(
        self, what: str, ref: Ref, uid: str, reason: Reason, identity: str | None = None, **details: Any
    ) -> PendingEvent:
        who = self.inputs.owner
        owner = Owner(who.kind, who.namespace, who.name, self.state.owner_uid)
        data = EventData(owner, Object.at(ref, uid), reason, **details)
        return PendingEvent(what, replace(data, caused_by=self._cause_of(what, data)), identity)

    def _cause_of(self, what: str, data: EventData) -> Cause | None:
        """What follows from a ServiceAccount's deletion says so, whichever later change took its place in
        the queue."""
        if data.reason not in (Reason.ACCOUNT_DELETED, Reason.ACCOUNT_REPLACED):
            return self.inputs.cause
        account = data.object.ref
        if account.kind != ACCOUNT.name and self.desired.token:
            account = self.desired.token.account
        secret = self.observed.peek(self.desired.token.secret) if self.desired.token else None
        old_uids = (
            data.previous_uid,
            what == "token.invalidated" and data.object.uid,
            not what.startswith("serviceaccount.")
            and secret
            and (d := delivery_in(secret))
            and d.token.account_uid,
            self.before.account_uids.get(account.key),
            self.from_status.account_uids.get(account),
        )
        return next((Cause.of("deleted", account, uid) for uid in old_uids if uid), self.inputs.cause)

    def write_event(self, ref: Ref, seen: Snapshot | None, reason: Reason, **details: Any) -> PendingEvent:
        what = f"{ref.kind.lower()}.{'updated' if seen else 'created'}"
        return self.event(what, ref, seen.uid if seen else "", reason, **details)

    def why_write(self, ref: Ref, seen: Snapshot | None) -> Reason:
        if seen and MARKS not in seen.annotations and SEAL not in seen.labels:
            return Reason.ADOPTED
        if ref not in self.before.objects:
            return Reason.REQUESTED
        if seen is None and ref not in self.observed.written:
            return Reason.ACCOUNT_DELETED if ref.kind == "ServiceAccount" else Reason.OBJECT_DELETED
        same_spec = self.owner and (self.owner.uid, self.owner.generation) == (
            self.before.owner_uid,
            self.before.generation,
        )
        return Reason.DRIFTED if same_spec else Reason.SPEC_CHANGED

    @property
    def why_remove(self) -> Reason:
        return Reason.OWNER_DELETED if self.gone else Reason.SPEC_CHANGED


def lacks(seen: Snapshot, metadata: Json) -> bool:
    """Whether some of our labels or annotations are missing or altered. Others' do not matter."""
    pairs: Iterable[tuple[dict[str, str], Json]] = (
        (seen.labels, metadata["labels"]),
        (seen.annotations, metadata["annotations"]),
    )
    altered = any(have.get(key) != value for have, want in pairs for key, value in want.items())
    return altered or "ownerReferences" in metadata


def cancel_pending_delete(context: PlanContext, seen: Snapshot, **details: object) -> Iterator[Step]:
    """The worker that planned the deletion may only be paused. A new resourceVersion makes it fail."""
    if seen.ref in context.observed.pending_deletes:
        event = context.write_event(seen.ref, seen, Reason.DELETION_ABANDONED, **details)
        yield Write(ref=seen.ref, seen=seen, body={"metadata": {}}, events=(event,))
