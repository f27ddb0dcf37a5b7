"""Rate limits: on one owner's repairs, and on the audit events that one namespace can cause.

Both only delay work, so their state may live on the bus. Neither delays a renewal past its usual time, the
killing of a token, or the end of an owner's access.
"""

from tokenherd.model.events.reasons import REPAIRS, Problem, Reason
from tokenherd.model.refs import Ref
from tokenherd.model.text.names import fingerprint
from tokenherd.model.tokens import TokenRecord
from tokenherd.planning.context import PlanContext
from tokenherd.planning.lookups import LimitUsed
from tokenherd.planning.steps import Delete, Issue, Step
from tokenherd.planning.tokens.renewal import is_early, renew_at

# Repairs are in a row while they come less than REPAIR_GAP seconds apart.
REPAIR_GAP = 60
CONTESTED_FROM, SLOWED_FROM = 20, 50
FREE_REPAIR_EVERY = 600  # One in so many seconds goes ahead, whatever the namespace has used.

# Rewrites of a Secret for another address or CA. They too are in a row within REPAIR_GAP.
FREE_REWRITES, REWRITE_EVERY = 3, 30

LIMIT_PERIOD = 86400
REMOVALS_UNTIL = 2  # Times the limit. Taking access away goes on after the rest has stopped.
SHORTEST_WAIT, LONGEST_WAIT = 60, 600

ANOTHER_WRITER = "Another writer keeps changing or deleting"
_CONTESTED = "repairs"
# What only finishes a change that is under way, or stops a frozen worker.
_FOLLOW_UPS = (Reason.TOKEN_REPLACED, Reason.DELIVERY_ABANDONED, Reason.DELETION_ABANDONED)
# These can be found again later, from the journal state that `defer_observed_events` puts back.
_DEFERRABLE = ("reconcile.", "access.", "preflight.", "serviceaccount.replaced", "token.invalidated")


def must_wait(context: PlanContext, step: Step, current: TokenRecord | None) -> bool:
    """If so, the context says why and when to try again."""
    reason = step.events[-1].data.reason if step.events else None
    if reason in (None, Reason.EXPIRED, *_FOLLOW_UPS) or context.ownership.is_anchor(step.ref):
        return False
    # A rotation that waits must not keep the token from being renewed.
    is_due = isinstance(step, Issue) and current and not current.legacy and step.now >= renew_at(current)
    if is_due:
        return False
    if reason is Reason.RENEWAL_DUE:
        return isinstance(step, Issue) and _early_renewal_must_wait(context, step, current)
    if reason in REPAIRS:
        return _repair_must_wait(context, step.ref)
    # A removal waits for a grant that may be replacing it.
    can_lead = (isinstance(step, Delete) or context.gone) and not context.delayed
    harmless = reason is Reason.ROTATION_REQUESTED
    return _over_limit(context, step.ref, REMOVALS_UNTIL if can_lead else 1, harmless=harmless)


def _early_renewal_must_wait(context: PlanContext, step: Issue, current: TokenRecord | None) -> bool:
    """`renewBefore` can ask for a token every few seconds. Over the limit, it comes at the usual time."""
    if not (current and is_early(current, step.token, step.now)):
        return False
    if must := _over_limit(context, step.ref, 1, harmless=True):
        context.requeue_at_server_time(renew_at(current))
    return must


def rewrite_must_wait(context: PlanContext) -> bool:
    """Reconcilers with different addresses for a cluster, as in a rollout, undo each other's rewrites.

    It is no Problem, since only one of them would report it, and they would then fight over the status.
    """
    before, began = context.before, context.inputs.began
    if before.rewritten_at == began:
        return False
    since = abs(began - before.rewritten_at)
    if before.rewrites >= FREE_REWRITES and since < REWRITE_EVERY:
        context.requeue_at(before.rewritten_at + REWRITE_EVERY)
        context.rewrite_waits = True
        return True
    context.state.rewrites = before.rewrites + 1 if since < REPAIR_GAP else 1
    context.state.rewritten_at = began
    return False


def is_throttling(problem: Problem) -> bool:
    return problem.reason is Reason.RATE_LIMITED or problem.about == _CONTESTED


def note_contention(context: PlanContext) -> None:
    """It outlasts each repair, so that the status and the events stay steady during a fight."""
    state = context.before
    if state.repairs >= CONTESTED_FROM and abs(context.now - state.repaired_at) < REPAIR_GAP:
        context.warnings.append(_contested(context))
        context.requeue_at(state.repaired_at + REPAIR_GAP)


def defer_observed_events(context: PlanContext, steps: tuple[Step, ...]) -> None:
    """A tenant can cause these with no write of ours, and the limit's own failure is one of them."""
    observed_events, state, before = context.observed_events, context.state, context.before
    if any(step.events for step in steps) or not observed_events:
        return
    if not all(found.what.startswith(_DEFERRABLE) and not found.data.token_id for found in observed_events):
        return
    if any(_wait_for_limit(context, found.data.object.ref, 1) for found in observed_events):
        observed_events.clear()
        state.problems, state.verdict = before.problems, before.verdict
        state.expired_at = before.expired_at
        state.account_uids, state.ended = before.account_uids, before.ended


def _repair_must_wait(context: PlanContext, ref: Ref) -> bool:
    before, began = context.before, context.inputs.began
    if before.repaired_at == began:  # One reconcile's writes are one repair.
        return False
    since = abs(began - before.repaired_at)
    if since < FREE_REPAIR_EVERY and _over_limit(context, ref, 1):
        context.requeue_at(before.repaired_at + FREE_REPAIR_EVERY)
        return True
    if before.repairs >= SLOWED_FROM and since < 1:
        context.problems.append(_contested(context))
        context.requeue_at(before.repaired_at + 1)
        return True
    context.state.repairs = before.repairs + 1 if since < REPAIR_GAP else 1
    context.state.repaired_at, context.state.repaired = began, ref
    return False


def _contested(context: PlanContext) -> Problem:
    message = (
        f"{ANOTHER_WRITER} {context.before.repaired}, and tokenherd keeps repairing it. "
        "Find that writer in the API server's audit log, and stop it."
    )
    return Problem(Reason.CONFLICT, _CONTESTED, message)


def _over_limit(context: PlanContext, ref: Ref, share: int, *, harmless: bool = False) -> bool:
    if not _wait_for_limit(context, ref, share):
        return False
    # With no time or count in it, or each reconcile would write the status.
    where = ref.its_namespace if ref.namespace else "The cluster scope"
    message = (
        f"{where} has caused more audit events than --namespace-event-limit allows, so this change waits. "
        "Stop what keeps changing things there, or raise the limit."
    )
    problem = Problem(Reason.RATE_LIMITED, ref.its_namespace.key, message)
    (context.warnings if harmless else context.problems).append(problem)
    return True


def _wait_for_limit(context: PlanContext, ref: Ref, share: int) -> bool:
    """By the object's namespace and not the owner's: anyone can write marks that name another's owner."""
    excess = context.observed.assume(LimitUsed(ref.its_namespace), 0) - share
    if excess > 0:
        jitter = 1 + int(fingerprint(context.inputs.owner.key, length=2), 16) / 256
        context.requeue_at(
            context.now + min(max(excess * LIMIT_PERIOD, SHORTEST_WAIT * jitter), LONGEST_WAIT)
        )
    return excess > 0
