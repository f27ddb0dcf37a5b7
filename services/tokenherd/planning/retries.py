"""Backoff for a write that has failed. Without it, each batch of a reconcile would try the write again."""

from tokenherd.model.bus.journal import Failure, JournalState
from tokenherd.model.events.reasons import Problem
from tokenherd.model.objects import Snapshot
from tokenherd.model.text.names import fingerprint
from tokenherd.planning.steps import Issue, Step

SHORTEST_WAIT, LONGEST_WAIT = 1, 60


def step_key(step: Step) -> str:
    return f"{type(step).__name__} {step.ref.key}"


def record_failure(
    state: JournalState, step: Step, owner: Snapshot | None, problem: Problem, now: float
) -> None:
    key = step_key(step)
    since = state.failures[key].since if key in state.failures else now
    # Waiting for as long as it has failed so far doubles the wait each time.
    wait = min(max(now - since, SHORTEST_WAIT), LONGEST_WAIT)
    state.failures = state.failures | {key: Failure(_attempt(step, owner), problem, since, now + wait)}


def failure_to_wait_for(
    state: JournalState, step: Step, owner: Snapshot | None, now: float
) -> Failure | None:
    failure = state.failures.get(step_key(step))
    if failure and failure.attempt == _attempt(step, owner) and now < failure.retry_at:
        return failure
    return None


def _attempt(step: Step, owner: Snapshot | None) -> str:
    """If any of these has changed, the write is a different one and is tried at once."""
    return fingerprint(
        f"{owner.uid}/{owner.generation}" if owner else "",
        step.seen.version if step.seen else "",
        step.account_uid if isinstance(step, Issue) else "",
    )
