"""Telling that an owner has run into trouble, or out of it: once for each change, not for each retry."""

from tokenherd.model.events.reasons import Reason
from tokenherd.model.text.times import rfc3339
from tokenherd.planning.context import PlanContext
from tokenherd.planning.desired import ValidityPeriod
from tokenherd.planning.tokens.renewal import renew_at
from tokenherd.planning.tokens.state import TokenState


def report_problems(context: PlanContext) -> None:
    owner, uid = context.inputs.owner, context.state.owner_uid
    problems = {
        f"{problem.reason} {problem.about}": problem
        for problem in (*context.problems, *context.warnings)
        if problem.reason is not Reason.DISABLED  # That was asked for.
    }
    for key, problem in problems.items():
        if key not in context.before.problems:
            event = context.event("reconcile.failed", owner, uid, problem.reason, message=problem.message)
            context.observed_events.append(event)
    if context.before.problems and not problems:
        context.observed_events.append(context.event("reconcile.recovered", owner, uid, Reason.RECOVERED))
    context.state.problems = frozenset(problems)


def report_overdue(context: PlanContext, token_state: TokenState | None) -> ValidityPeriod | None:
    """Renewal comes earlier in a pass, so a token that is still due by now could not be renewed."""
    period = _term_of(context, token_state)
    if period is None or context.inputs.began + context.clock_offset() < period.renew_at:
        context.state.overdue = ""
        if period:
            context.requeue_at_server_time(period.renew_at)
        return None
    if context.server_now < period.ends_at:
        context.requeue_at_server_time(period.ends_at)
        if context.before.overdue != period.token_id:
            context.observed_events.append(
                context.event(
                    "token.expiring",
                    period.account,
                    period.account_uid,
                    Reason.RENEWAL_OVERDUE,
                    period.token_id,
                    token_id=period.token_id,
                    expires_at=rfc3339(period.ends_at),
                )
            )
    context.state.overdue = period.token_id
    return period


def _term_of(context: PlanContext, token_state: TokenState | None) -> ValidityPeriod | None:
    if token_state is None:
        return context.from_status.period  # Its cluster cannot be read, so the status is all that is known.
    record, token = token_state.current, context.desired.token
    if record is None or record.legacy or token is None or token.disabled:
        return None
    if context.server_now < record.ends_at and not token_state.is_alive(record):
        return None
    return ValidityPeriod(record.id, record.account, record.account_uid, renew_at(record), record.ends_at)
