"""Holding back a write that has just failed. Without this, each round of a pass would try it again."""

from tokenherd.model.journal import Failure, Memory
from tokenherd.model.names import fingerprint
from tokenherd.model.reasons import Problem
from tokenherd.model.snapshot import Snapshot
from tokenherd.planning.steps import Issue, Step

SHORTEST_WAIT, LONGEST_WAIT = 1, 60


def step_key(step: Step) -> str:
    return f"{type(step).__name__} {step.ref.key}"


def _attempt(step: Step, owner: Snapshot | None) -> str:
    return fingerprint(
        f"{owner.uid}/{owner.generation}" if owner else "",
        step.seen.version if step.seen else "",
        step.account_uid if isinstance(step, Issue) else "",
    )


def holding_back(memory: Memory, step: Step, owner: Snapshot | None, now: float) -> Failure | None:
    failure = memory.failures.get(step_key(step))
    if failure and failure.attempt == _attempt(step, owner) and now < failure.retry_at:
        return failure
    return None


def record_failure(memory: Memory, step: Step, owner: Snapshot | None, problem: Problem, now: float) -> None:
    key = step_key(step)
    since = memory.failures[key].since if key in memory.failures else now
    # Waiting for as long as it has failed so far doubles the wait each time.
    wait = min(max(now - since, SHORTEST_WAIT), LONGEST_WAIT)
    memory.failures = memory.failures | {key: Failure(_attempt(step, owner), problem, since, now + wait)}
