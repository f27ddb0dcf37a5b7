"""The preflight gate: no first token until the ServiceAccount could install its manifests."""

from tokenherd.model.bus.journal import JournalState
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.text.phrases import counted
from tokenherd.planning.audit.events import report
from tokenherd.planning.context import PlanContext
from tokenherd.planning.desired import Token
from tokenherd.planning.lookups import CouldInstall, PreflightResult
from tokenherd.preflight.report.text import spelled

# Neither the ConfigMap nor other people's RBAC is watched. Each interval is a multiple of the one before it.
FAILING_INTERVALS = (10, 30, 60, 120)
PASSING_INTERVAL = 86400


def gate_is_open(context: PlanContext, token: Token) -> bool:
    result = _run(context, token)
    if result and not result.passed:
        context.problems.append(Problem(Reason.PREFLIGHT_FAILED, "preflight", explained(result, token)))
        context.requeue_at(next_check(context.state, context.now))
    return result is not None and result.passed


def recheck_preflight(context: PlanContext, token: Token) -> None:
    """For an owner that has its token. The verdict is then only reported, so no token waits for it."""
    if context.preflight_result:
        return
    before = context.before
    due = not before.preflight_at <= context.inputs.began < next_check(before, before.preflight_at)
    if due or _spec_changed(context) or not context.from_status.verdict:
        _run(context, token)
    context.requeue_at(next_check(context.state, context.state.preflight_at))


def next_check(state: JournalState, after: float) -> float:
    """While it fails, within a tenth of the time that it has failed, and at times that all owners share."""
    if not state.failing_since:
        return after + PASSING_INTERVAL
    longest = (after - state.failing_since) / 10
    interval = max((each for each in FAILING_INTERVALS if each <= longest), default=FAILING_INTERVALS[0])
    return (after // interval + 1) * interval


def explained(result: PreflightResult, token: Token) -> str:
    if result.fault:
        return f"The manifests in {token.preflight} cannot be checked: {result.fault}."
    if result.passed:
        return f"{token.account} can install the manifests in {token.preflight}."
    count, first = len(result.missing) + result.unlisted, result.missing[:5]
    more = f" and {count - len(first)} more" if count > len(first) else ""
    listed = f": {', '.join(spelled(each.permission) for each in first)}{more}" if first else ""
    return (
        f"{token.account} lacks {counted(count, 'permission')} to install the manifests in "
        f"{token.preflight}{listed}. `tokenherd preflight --fix` prints the RBAC that grants them."
    )


def _spec_changed(context: PlanContext) -> bool:
    return (context.owner.generation if context.owner else 0) != context.before.generation


def _run(context: PlanContext, token: Token) -> PreflightResult | None:
    assert token.preflight
    result = context.preflight_result = context.observed.look_up(CouldInstall(token.account, token.preflight))
    if result is None:
        return None
    if result.digest != (context.before.verdict or context.from_status.verdict):
        account = context.observed.get(token.account)
        report(
            context,
            "preflight.passed" if result.passed else "preflight.failed",
            token.account,
            account.uid if account else "",
            Reason.PREFLIGHT_PASSED if result.passed else Reason.PREFLIGHT_FAILED,
            message=explained(result, token),
            missing=result.missing,
            truncated=result.unlisted > 0,
        )
    if result.passed:
        context.state.failing_since = 0
    elif result.digest != context.before.verdict or not context.before.failing_since:
        context.state.failing_since = context.inputs.began  # Someone is at work on it, so look often again.
    context.state.verdict, context.state.preflight_at = result.digest, context.inputs.began
    return result
