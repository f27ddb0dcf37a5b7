"""The status is written last, so an interrupted or slow repair would leave it Ready over a dead token."""

from collections.abc import Iterator

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.planning.context import PlanContext
from tokenherd.planning.steps import Report


def withdraw_readiness(context: PlanContext) -> Iterator[Report]:
    """Only once the work is late, so that a usual repair takes no further write."""
    owner, observed, source = context.owner, context.observed, context.source
    token = source.claimed_token(owner) if owner and context.inputs.is_late else None
    if not (owner and token and token.account.cluster == token.anchor.cluster == context.state.cluster):
        return
    account = observed.get_live(token.account)
    if account is None or account.uid != token.account_uid:
        reason, lost = Reason.ACCOUNT_DELETED, token.account
    elif context.ownership.is_anchor(token.anchor) and observed.get_live(token.anchor) is None:
        reason, lost = Reason.ANCHOR_DELETED, token.anchor
    else:
        return
    message = f"Its token died with {lost}. The repair is late, but under way."
    status = source.not_ready(owner, Problem(reason, lost.key, message), context.server_now)
    yield Report(ref=owner.ref, seen=owner, status=status)
