"""Rate limits: on one owner's repairs, and on the audit events that one namespace can cause.

Both only delay work, so their state may live on the bus. Neither delays a renewal or the killing of a token.
"""

from tokenherd.model.events.reasons import REPAIRS, Problem, Reason
from tokenherd.model.refs import Ref
from tokenherd.model.text.names import fingerprint
from tokenherd.model.tokens import TokenRecord
from tokenherd.planning.context import Draft
from tokenherd.planning.observed import LimitUsed
from tokenherd.planning.steps import Delete, Issue, Step
from tokenherd.planning.tokens.renewal import renew_at

# Repairs are in a row while they come less than REPAIR_GAP seconds apart.
REPAIR_GAP = 60
CONTESTED_FROM, SLOWED_FROM = 20, 50
FREE_REPAIR_EVERY = 600  # One in so many seconds goes ahead, whatever the namespace has used.

LIMIT_PERIOD = 86400
REMOVALS_UNTIL = 2  # Times the limit. Taking access away goes on after the rest has stopped.
SHORTEST_WAIT, LONGEST_WAIT = 60, 600

ANOTHER_WRITER = "Another writer keeps changing or deleting"
_CONTESTED = "repairs"
# What only finishes a change that is under way, or fences a paused worker.
_FOLLOW_UPS = (Reason.TOKEN_REPLACED, Reason.DELIVERY_ABANDONED, Reason.DELETION_ABANDONED)
# These can be found again later, from the fields of Memory that `defer_findings` puts back.
_DEFERRABLE = ("reconcile.", "preflight.", "serviceaccount.replaced", "token.invalidated")


def must_wait(draft: Draft, step: Step, current: TokenRecord | None) -> bool:
    """If so, the draft says why and when to try again."""
    reason = step.notices[-1].data.reason if step.notices else None
    if reason is None or reason in _FOLLOW_UPS or draft.is_anchor(step.ref):
        return False
    # A rotation that waits must not keep the token from being renewed.
    is_due = isinstance(step, Issue) and current and not current.legacy and draft.now >= renew_at(current)
    if is_due or reason is Reason.RENEWAL_DUE:
        return False
    if reason in REPAIRS:
        return _repair_must_wait(draft, step.ref)
    # A removal waits for a grant that may be replacing it.
    can_lead = (isinstance(step, Delete) or draft.gone) and not draft.delayed
    harmless = reason is Reason.ROTATION_REQUESTED
    return _over_limit(draft, step.ref, REMOVALS_UNTIL if can_lead else 1, harmless=harmless)


def is_throttling(problem: Problem) -> bool:
    return problem.reason is Reason.RATE_LIMITED or problem.about == _CONTESTED


def note_contention(draft: Draft) -> None:
    """It outlasts each repair, so that the status and the events stay steady during a fight."""
    memory = draft.before
    if memory.repairs >= CONTESTED_FROM and abs(draft.now - memory.repaired_at) < REPAIR_GAP:
        draft.warnings.append(_contested(draft))
        draft.wake_at(memory.repaired_at + REPAIR_GAP)


def defer_findings(draft: Draft, steps: tuple[Step, ...]) -> None:
    """A tenant can cause these with no write of ours, and the limit's own failure is one of them."""
    findings, memory, before = draft.findings, draft.memory, draft.before
    if any(step.notices for step in steps) or not findings:
        return
    if not all(found.what.startswith(_DEFERRABLE) and not found.data.token_id for found in findings):
        return
    if any(_wait_for_limit(draft, found.data.object.ref, 1) for found in findings):
        findings.clear()
        memory.problems, memory.verdict = before.problems, before.verdict
        memory.account_uids, memory.ended = before.account_uids, before.ended


def _repair_must_wait(draft: Draft, ref: Ref) -> bool:
    before, began = draft.before, draft.inputs.began
    if before.repaired_at == began:  # One reconcile's writes are one repair.
        return False
    since = abs(began - before.repaired_at)
    if since < FREE_REPAIR_EVERY and _over_limit(draft, ref, 1):
        draft.wake_at(before.repaired_at + FREE_REPAIR_EVERY)
        return True
    if before.repairs >= SLOWED_FROM and since < 1:
        draft.problems.append(_contested(draft))
        draft.wake_at(before.repaired_at + 1)
        return True
    draft.memory.repairs = before.repairs + 1 if since < REPAIR_GAP else 1
    draft.memory.repaired_at, draft.memory.repaired = began, ref
    return False


def _contested(draft: Draft) -> Problem:
    message = (
        f"{ANOTHER_WRITER} {draft.before.repaired}, and tokenherd keeps repairing it. "
        "Find that writer in the API server's audit log, and stop it."
    )
    return Problem(Reason.CONFLICT, _CONTESTED, message)


def _over_limit(draft: Draft, ref: Ref, share: int, *, harmless: bool = False) -> bool:
    if not _wait_for_limit(draft, ref, share):
        return False
    # With no time or count in it, or each reconcile would write the status.
    where = ref.its_namespace if ref.namespace else "The cluster scope"
    message = (
        f"{where} has caused more audit events than --namespace-event-limit allows, so this change waits. "
        "Stop what keeps changing things there, or raise the limit."
    )
    problem = Problem(Reason.RATE_LIMITED, ref.its_namespace.key, message)
    (draft.warnings if harmless else draft.problems).append(problem)
    return True


def _wait_for_limit(draft: Draft, ref: Ref, share: int) -> bool:
    """By the object's namespace and not the owner's: anyone can write marks that name another's owner."""
    excess = (draft.world.ask(LimitUsed(ref.its_namespace)) or 0) - share
    if excess > 0:
        jitter = 1 + int(fingerprint(draft.inputs.owner.key, length=2), 16) / 256
        draft.wake_at(draft.now + min(max(excess * LIMIT_PERIOD, SHORTEST_WAIT * jitter), LONGEST_WAIT))
    return excess > 0
