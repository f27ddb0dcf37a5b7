"""Building the audit events of a plan, and choosing their reason and cause."""

from typing import Any

from msgspec.structs import replace

from tokenherd.model.events.reasons import Reason
from tokenherd.model.events.types import Cause, EventData, Object, Owner
from tokenherd.model.kinds import ACCOUNT
from tokenherd.model.marks import MARKS, SEAL
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.tokens import delivery_in
from tokenherd.planning.audit.authors import with_author
from tokenherd.planning.context import PlanContext
from tokenherd.planning.steps import PendingEvent


def new_event(
    context: PlanContext,
    what: str,
    ref: Ref,
    uid: str,
    reason: Reason,
    identity: str | None = None,
    **details: Any,
) -> PendingEvent:
    who = context.inputs.owner
    owner = Owner(who.kind, who.namespace, who.name, context.state.owner_uid)
    data = EventData(
        owner, Object.at(ref, uid), reason, owner_labels=context.state.owner_labels or None, **details
    )
    data = with_author(context, what, data)
    return PendingEvent(what, replace(data, caused_by=_cause_of(context, what, data)), identity)


def _cause_of(context: PlanContext, what: str, data: EventData) -> Cause | None:
    """What follows from a ServiceAccount's deletion names that, even if a later change was queued."""
    if data.reason not in (Reason.ACCOUNT_DELETED, Reason.ACCOUNT_REPLACED):
        return context.inputs.cause
    account = data.object.ref
    if account.kind != ACCOUNT.name and context.desired.token:
        account = context.desired.token.account
    secret = context.observed.peek(context.desired.token.secret) if context.desired.token else None
    delivery = delivery_in(secret) if secret and not what.startswith("serviceaccount.") else None
    old_uids = (
        data.previous_uid,
        what == "token.invalidated" and data.object.uid,
        delivery and delivery.token.account_uid,
        context.before.account_uids.get(account.key),
        context.from_status.account_uids.get(account),
    )
    return next((Cause.of("deleted", account, uid) for uid in old_uids if uid), context.inputs.cause)


def write_event(
    context: PlanContext, ref: Ref, seen: Snapshot | None, reason: Reason, **details: Any
) -> PendingEvent:
    what = f"{ref.kind.lower()}.{'updated' if seen else 'created'}"
    return new_event(context, what, ref, seen.uid if seen else "", reason, **details)


def why_write(context: PlanContext, ref: Ref, seen: Snapshot | None) -> Reason:
    if seen and MARKS not in seen.annotations and SEAL not in seen.labels:
        return Reason.ADOPTED
    if ref not in context.before.objects:
        return Reason.REQUESTED
    if seen is None and ref not in context.observed.written:
        return Reason.ACCOUNT_DELETED if ref.kind == "ServiceAccount" else Reason.OBJECT_DELETED
    same_spec = context.owner and (context.owner.uid, context.owner.generation) == (
        context.before.owner_uid,
        context.before.generation,
    )
    return Reason.DRIFTED if same_spec else Reason.SPEC_CHANGED


def why_remove(context: PlanContext) -> Reason:
    if context.desired.token and context.desired.token.expired:
        return Reason.EXPIRED
    return Reason.OWNER_DELETED if context.gone else Reason.SPEC_CHANGED


def report(
    context: PlanContext,
    what: str,
    ref: Ref,
    uid: str,
    reason: Reason,
    identity: str | None = None,
    **details: Any,
) -> None:
    """Adds an event about something that was observed, and so needs no write."""
    context.observed_events.append(new_event(context, what, ref, uid, reason, identity, **details))


def report_problems(context: PlanContext) -> None:
    """One event for each new problem, and one when the last is gone. A retry causes none."""
    owner, uid = context.inputs.owner, context.state.owner_uid
    problems = {
        f"{problem.reason} {problem.about}": problem
        for problem in (*context.problems, *context.warnings)
        if problem.reason not in (Reason.DISABLED, Reason.EXPIRED)  # That was asked for.
    }
    for key, problem in problems.items():
        if key not in context.before.problems:
            report(context, "reconcile.failed", owner, uid, problem.reason, message=problem.message)
    if context.before.problems and not problems:
        report(context, "reconcile.recovered", owner, uid, Reason.RECOVERED)
    context.state.problems = frozenset(problems)
