"""The preflight gate: no first token until the ServiceAccount could install its manifests."""

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.journal import Memory
from tokenherd.model.text.phrases import counted
from tokenherd.planning.context import Draft
from tokenherd.planning.desired import Token
from tokenherd.planning.observed import CouldInstall, Judgement
from tokenherd.preflight.report.text import spelled

# Neither the ConfigMap nor other people's RBAC is watched. Each interval is a multiple of the one before it.
FAILING_INTERVALS = (10, 30, 60, 120)
PASSING_INTERVAL = 86400


def gate_is_open(draft: Draft, token: Token) -> bool:
    result = _run(draft, token)
    if result and not result.passed:
        draft.problems.append(Problem(Reason.PREFLIGHT_FAILED, "preflight", explained(result, token)))
        draft.wake_at(next_check(draft.memory, draft.now))
    return result is not None and result.passed


def review_verdict(draft: Draft, token: Token) -> None:
    """For an owner that has its token. The verdict is then only reported, so no token waits for it."""
    if draft.judgement:
        return
    before = draft.before
    due = not before.judged_at <= draft.inputs.began < next_check(before, before.judged_at)
    if due or _spec_changed(draft) or not draft.recalled.verdict:
        _run(draft, token)
    draft.wake_at(next_check(draft.memory, draft.memory.judged_at))


def next_check(memory: Memory, after: float) -> float:
    """While it fails, within a tenth of the time that it has failed, and at times that all owners share."""
    if not memory.failing_since:
        return after + PASSING_INTERVAL
    longest = (after - memory.failing_since) / 10
    interval = max((each for each in FAILING_INTERVALS if each <= longest), default=FAILING_INTERVALS[0])
    return (after // interval + 1) * interval


def explained(judgement: Judgement, token: Token) -> str:
    if judgement.fault:
        return f"The manifests in {token.preflight} cannot be checked: {judgement.fault}."
    if judgement.passed:
        return f"{token.account} can install the manifests in {token.preflight}."
    count, first = len(judgement.missing) + judgement.unlisted, judgement.missing[:5]
    more = f" and {count - len(first)} more" if count > len(first) else ""
    listed = f": {', '.join(spelled(each.permission) for each in first)}{more}" if first else ""
    return (
        f"{token.account} lacks {counted(count, 'permission')} to install the manifests in "
        f"{token.preflight}{listed}. `tokenherd preflight --fix` prints the RBAC that grants them."
    )


def _spec_changed(draft: Draft) -> bool:
    return (draft.owner.generation if draft.owner else 0) != draft.before.generation


def _run(draft: Draft, token: Token) -> Judgement | None:
    assert token.preflight
    judgement = draft.judgement = draft.world.ask(CouldInstall(token.account, token.preflight))
    if judgement is None:
        return None
    if judgement.digest != (draft.before.verdict or draft.recalled.verdict):
        account = draft.world.get(token.account)
        draft.findings.append(
            draft.notice(
                "preflight.passed" if judgement.passed else "preflight.failed",
                token.account,
                account.uid if account else "",
                Reason.PREFLIGHT_PASSED if judgement.passed else Reason.PREFLIGHT_FAILED,
                message=explained(judgement, token),
                missing=judgement.missing,
                truncated=judgement.unlisted > 0,
            )
        )
    if judgement.passed:
        draft.memory.failing_since = 0
    elif judgement.digest != draft.before.verdict or not draft.before.failing_since:
        draft.memory.failing_since = draft.inputs.began  # Someone is at work on it, so look often again.
    draft.memory.verdict, draft.memory.judged_at = judgement.digest, draft.inputs.began
    return judgement
