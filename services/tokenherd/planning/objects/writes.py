"""The checks and steps that all kinds of object share."""

from collections.abc import Iterator
from typing import Any

from tokenherd.model.events.reasons import Reason
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.planning.audit.events import new_event, write_event
from tokenherd.planning.context import UNWATCHED_RECHECK, PlanContext
from tokenherd.planning.steps import Delete, Step, Write


def write(
    context: PlanContext, ref: Ref, seen: Snapshot | None, body: Json, reason: Reason, **details: Any
) -> Write:
    """A create or a patch, with its audit event."""
    return Write(ref=ref, seen=seen, body=body, events=(write_event(context, ref, seen, reason, **details),))


def delete(context: PlanContext, seen: Snapshot, reason: Reason, **details: Any) -> Delete:
    event = new_event(context, f"{seen.ref.kind.lower()}.deleted", seen.ref, seen.uid, reason, **details)
    return Delete(ref=seen.ref, seen=seen, events=(event,))


def cancel_pending_delete(context: PlanContext, seen: Snapshot, **details: object) -> Iterator[Step]:
    """The worker that planned a deletion may only be frozen. A new resourceVersion makes its delete fail."""
    if seen.ref in context.observed.pending_deletes:
        yield write(context, seen.ref, seen, {"metadata": {}}, Reason.DELETION_ABANDONED, **details)


def report_conflict(context: PlanContext, seen: Snapshot, way_out: str) -> None:
    others = ", ".join(sorted(map(str, context.observed.installation.owners_of(seen))))
    whose = f"belongs to {others}" if others else "was not made by this tokenherd, which leaves it alone"
    if theirs := context.observed.installation.other_on(seen):
        whose = f"belongs to the tokenherd installation {theirs}, not to {context.observed.installation.name}"
        way_out = f"Leave it as it is, and use --name {theirs}. Only one installation can serve an owner."
    context.blocked(Reason.CONFLICT, seen.ref, f"{seen.ref} {whose}. {way_out}")
    context.requeue_at(context.now + UNWATCHED_RECHECK)


def can_create(context: PlanContext, ref: Ref) -> bool:
    forgotten = context.from_status.account_uids and not context.before.owner_uid
    was_there = forgotten or ref in context.before.objects or ref in context.before.dependencies
    if was_there and context.before.account_uids.get(ref.key) not in context.observed.deleted_uids:
        context.observed.get_live(ref)  # The cache may be behind, unless it saw this UID deleted.
    if not ref.namespace:
        return True
    namespace = context.observed.get(ref.its_namespace)
    if namespace and not namespace.terminating:
        return True
    state = "is being deleted" if namespace else "does not exist"
    message = f"{ref.its_namespace} {state}. Create it, or name another."
    context.blocked(Reason.NAMESPACE_NOT_FOUND, ref.its_namespace, message)
    return False
