"""A ManagedTokenSet's status, from those of its children."""

import msgspec

from tokenherd.model.api.managedtokenset import FailingChild
from tokenherd.model.events.reasons import Reason
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.text.phrases import counted, shortened, some_of
from tokenherd.planning.desired import Outcome
from tokenherd.planning.status import (
    UNSEEN,
    State,
    StatusSummary,
    as_message,
    conditions_of,
    status_of,
    with_condition,
)
from tokenherd.sources.managedtoken.status import as_patch, author_field

MOST_NAMED, _LONGEST_MESSAGE = 5, 500
_PENDING = "ChildrenPending"


def status_patch(owner: Snapshot, outcome: Outcome) -> Json | None:
    fields: Json = {"observedGeneration": owner.generation, "author": author_field(owner, outcome)}
    reason, sentences = "", [problem.message for problem in outcome.problems[:MOST_NAMED]]
    if outcome.desired:
        tally = _Tally(outcome)
        failing = [tally.failing[ref] for ref in sorted(tally.failing)[:MOST_NAMED]]
        fields |= {
            "acceptedSpec": outcome.accepted or None,
            "children": len(tally.every),
            "ready": len(tally.ready),
            "failing": len(tally.failing),
            "failingChildren": msgspec.json.decode(msgspec.json.encode(failing)) or None,
        }
        reason, sentences = tally.reason, [tally.sentence, *sentences]
    reason = outcome.problems[0].reason.value if outcome.problems else reason
    ready = {
        "type": "Ready",
        "status": str(reason in ("ChildrenReady", "NoMatches")),
        "reason": reason,
        "message": as_message(sentences),
        "observedGeneration": owner.generation,
    }
    fields["conditions"] = with_condition(conditions_of(owner), ready, outcome.now)
    return as_patch(status_of(owner), fields)


def summary_of(owner: Snapshot) -> StatusSummary:
    if not (ready := _ready_condition(owner)):
        return UNSEEN
    if ready["status"] == "True":
        return StatusSummary(State.READY, "", ready["message"])
    state = State.PENDING if ready["reason"] == _PENDING else State.FAILING
    return StatusSummary(state, ready["reason"], ready["message"])


def _ready_condition(seen: Snapshot) -> Json:
    """Empty unless it is about the present spec."""
    ready = next((found for found in conditions_of(seen) if found.get("type") == "Ready"), {})
    return {"reason": "", "message": ""} | ready if ready.get("observedGeneration") == seen.generation else {}


class _Tally:
    def __init__(self, outcome: Outcome) -> None:
        assert outcome.desired
        self.ready: set[Ref] = set()
        self.failing: dict[Ref, FailingChild] = {}
        self._off: set[Ref] = set()
        for child in outcome.children:
            ready = _ready_condition(child)
            if ready.get("status") == "True":
                self.ready.add(child.ref)
            elif ready.get("reason") in (Reason.DISABLED, Reason.EXPIRED):
                self._off.add(child.ref)
            elif ready:
                self._fail(child.ref, ready["reason"], ready["message"])
        for problem in outcome.problems:
            if (ref := Ref.from_key(problem.about)) and ref.kind == MANAGED_TOKEN.name:
                self._fail(ref, problem.reason.value, problem.message)
        self.every = {*outcome.desired.refs, *(child.ref for child in outcome.children), *self.failing}

    def _fail(self, ref: Ref, reason: str, message: str) -> None:
        self.ready.discard(ref)
        self._off.discard(ref)
        self.failing[ref] = FailingChild(
            ref.namespace, ref.name, reason, shortened(message, _LONGEST_MESSAGE)
        )

    @property
    def reason(self) -> str:
        if self.failing:
            return "ChildrenFailing"
        if len(self.ready) + len(self._off) < len(self.every):
            return _PENDING
        return "ChildrenReady" if self.every else "NoMatches"

    @property
    def sentence(self) -> str:
        if not self.every:
            return "Nothing matches, so it has no children."
        failing = [f"{ref.short} ({self.failing[ref].reason})" for ref in sorted(self.failing)]
        return (
            f"Ready: {len(self.ready)} of {counted(len(self.every), 'ManagedToken')}."
            + (f" Disabled or expired: {len(self._off)}." if self._off else "")
            + (f" Failing: {some_of(failing, MOST_NAMED)}." if failing else "")
        )
