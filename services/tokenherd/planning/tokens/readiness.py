"""The status is written last, so an interrupted or slow repair would leave it Ready over a dead token."""

from collections.abc import Callable, Iterator

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.context import PlanContext
from tokenherd.planning.desired import ClaimedToken
from tokenherd.planning.steps import Report


def withdraw_readiness(context: PlanContext) -> Iterator[Report]:
    """Only once the work is late, so that a usual repair takes no further write.

    It comes before all else and needs few reads, so that it gets through when the repair cannot.
    """
    owner, observed, source = context.owner, context.observed, context.source
    token = source.claimed_token(owner) if owner and context.inputs.is_late else None
    if not (owner and token and token.account.cluster == token.anchor.cluster == context.state.cluster):
        return
    # If we have dealt with its anchor, the token was replaced, and the true status is about to follow.
    if token.anchor in observed.written or observed.unavailable.keys() & {LOCAL, token.account.cluster}:
        return
    if _death_of(token, context, observed.get) and (death := _death_of(token, context, observed.get_live)):
        yield Report(ref=owner.ref, seen=owner, status=source.not_ready(owner, death, context.server_now))


def _death_of(
    token: ClaimedToken, context: PlanContext, read: Callable[[Ref], Snapshot | None]
) -> Problem | None:
    account = read(token.account)
    if account is None or account.uid != token.account_uid:
        reason, lost = Reason.ACCOUNT_DELETED, token.account
    elif context.ownership.is_anchor(token.anchor) and read(token.anchor) is None:
        reason, lost = Reason.ANCHOR_DELETED, token.anchor
    else:
        return None
    return Problem(reason, lost.key, f"Its token died with {lost}. The repair is late, but under way.")
