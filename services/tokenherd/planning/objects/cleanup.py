"""Removing the objects that an owner no longer asks for, or all of them if it was deleted.

To take an owner for deleted kills its tokens, so in any doubt it counts as still there.
"""

from collections.abc import Iterator

from tokenherd.model.bus.journal import JournalState
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.kinds import DEFINITION, KINDS, RBAC_GROUP
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.tokens import record_on
from tokenherd.planning.audit.events import why_remove
from tokenherd.planning.context import UNWATCHED_RECHECK, PlanContext
from tokenherd.planning.objects.accounts import leave_account
from tokenherd.planning.objects.orphans import is_orphaned, release
from tokenherd.planning.objects.rbac import event_details, remove_rbac
from tokenherd.planning.objects.writes import delete
from tokenherd.planning.steps import Step
from tokenherd.planning.tokens.adoption import give_back
from tokenherd.planning.tokens.state import TokenState

_LISTING_SECONDS = 120
_ORDER = (
    "ManagedToken",
    "Secret",
    "ClusterRoleBinding",
    "RoleBinding",
    "ClusterRole",
    "Role",
    "ServiceAccount",
)


def seems_gone(context: PlanContext) -> bool:
    owner = context.inputs.owner
    namespace = context.observed.get(owner.its_namespace) if owner.namespace else None
    return context.owner is None or bool(namespace and namespace.terminating)


def begin_cleanup(context: PlanContext) -> bool:
    """For an owner that seems gone. If it is too early, the context says when to ask again."""
    observed, owner = context.observed, context.inputs.owner
    observed.get_live(owner)
    if context.owner:
        observed.get_live(owner.its_namespace)
    # The CRD is read after the owner, or its deletion could fall between the two.
    if observed.incomplete or (context.ownership.owned and not _deletion_is_certain(context)):
        return False
    context.gone = True
    if not context.before.owner_uid:
        context.state.cluster = next(
            (ref.cluster for ref in context.ownership.owned if ref.cluster != LOCAL), LOCAL
        )
    if context.owner:
        namespace = owner.its_namespace
        context.problems.append(
            Problem(Reason.NAMESPACE_NOT_FOUND, namespace.key, f"{namespace} is being deleted.")
        )
    return True


def _deletion_is_certain(context: PlanContext) -> bool:
    observed, kind = context.observed, context.source.kind
    observed.get_all_live(ref for ref in context.ownership.owned if context.ownership.is_anchor(ref))
    context.state.owner_uid = context.state.owner_uid or _owner_uid_on_an_original(context)
    restored_at = 0.0 if context.state.owner_uid else _youngest_live(context)
    if kind.custom:
        definition = observed.get_live(Ref(LOCAL, DEFINITION.name, "", kind.definition))
        if definition is None or definition.terminating:
            context.requeue_at(context.now + UNWATCHED_RECHECK)
            return False
        if not context.owner and definition.created > min(
            map(observed.created_at, context.ownership.owned.values())
        ):
            # The CRD was made again, and its objects may be about to follow.
            restored_at = max(restored_at, definition.created)
    grace_ends = restored_at + context.inputs.restore_grace - context.clock_offset(LOCAL)
    if restored_at and context.now < grace_ends:
        context.requeue_at(grace_ends)
        return False
    return True


def _owner_uid_on_an_original(context: PlanContext) -> str:
    """A restore gives new UIDs. So an anchor that still has the UID which it records was not restored."""
    records = (
        (record_on(seen), seen)
        for ref, seen in context.ownership.owned.items()
        if context.ownership.is_anchor(ref)
    )
    return next(
        (record.owner_uid for record, seen in records if record and record.anchor_uid == seen.uid), ""
    )


def _youngest_live(context: PlanContext) -> float:
    context.observed.get_all_live(context.ownership.owned)
    return max(map(context.observed.created_at, context.ownership.owned.values()))


def last_state(context: PlanContext) -> JournalState:
    """For an owner with nothing left. If only an anchor told us of it, more of its objects may yet be listed,
    and must not be taken for a restore now that the anchor is gone."""
    before = context.before
    if not context.gone and context.state.asked:
        return context.state  # That it has nothing is worth knowing: no marks can then be its own.
    if before.asked and before.asked.forged and context.ownership.has_forged_marks:
        return JournalState(asked=before.asked)
    forget_at = before.forget_at or context.now + _LISTING_SECONDS
    if not context.gone or not before.owner_uid or before.generation or context.now >= forget_at:
        return JournalState()
    context.requeue_at(forget_at)
    return JournalState(owner_uid=before.owner_uid, cluster=before.cluster, forget_at=forget_at)


def remove_unwanted(context: PlanContext, tokens: TokenState) -> Iterator[Step]:
    desired = context.desired
    kept = desired.refs | desired.kept_as_is
    if desired.token:
        kept.add(desired.token.secret)
        # Its readers keep the Secret of the old name until the new one is there.
        if tokens.secret is None:
            kept.update(seen.ref for seen in tokens.old_secrets)
    # Two names can lead to one cluster, and an account that is wanted under either must stay.
    accounts = {seen.uid for account in desired.accounts if (seen := context.observed.get(account.ref))}
    for seen in sorted(context.ownership.owned.values(), key=lambda seen: _ORDER.index(seen.ref.kind)):
        ref = seen.ref
        if ref in kept or seen.uid in accounts or context.ownership.is_anchor(ref):
            continue
        is_rbac = KINDS[ref.kind].group == RBAC_GROUP
        if is_rbac and (seen.terminating or not is_orphaned(context, seen)):
            yield from remove_rbac(context, seen, why_remove(context))
        elif seen.terminating:
            continue
        elif is_orphaned(context, seen) and not context.observed.installation.has_adopted(seen):
            yield release(context, seen, **(event_details(seen.fields) if is_rbac else {}))
        elif ref.kind == "ServiceAccount":
            yield from leave_account(context, seen)
        elif ref.kind == "Secret" and context.observed.installation.has_adopted(seen):
            yield give_back(context, seen, why_remove(context))
        else:
            yield delete(context, seen, why_remove(context))


def note_unreachable_clusters(context: PlanContext) -> None:
    for cluster in sorted({ref.cluster for ref in context.ownership.on_unreachable_clusters}):
        context.notes.append(f"What it had on the cluster {cluster} is removed once that can be reached.")
        if context.observed.unavailable[cluster].reason is not Reason.CLUSTER_UNKNOWN:
            context.back_off()
