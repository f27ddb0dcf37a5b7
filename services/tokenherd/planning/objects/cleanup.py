"""Whether an owner is really gone. A wrong yes kills tokens, so every doubt counts as no.

Removing what bears an owner's marks and is no longer asked for.
"""

from collections.abc import Iterator

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.journal import Memory
from tokenherd.model.kinds import DEFINITION
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.tokens import record_on
from tokenherd.planning.context import UNWATCHED_RECHECK, Draft
from tokenherd.planning.objects.accounts import leave_account
from tokenherd.planning.objects.rbac import remove_rbac
from tokenherd.planning.steps import Delete, Step
from tokenherd.planning.tokens.state import Ledger

_LISTING_SECONDS = 120
_ORDER = ("Secret", "ClusterRoleBinding", "RoleBinding", "Role", "ServiceAccount")


def seems_gone(draft: Draft) -> bool:
    owner = draft.inputs.owner
    namespace = draft.world.get(owner.its_namespace) if owner.namespace else None
    return draft.owner is None or bool(namespace and namespace.terminating)


def begin_cleanup(draft: Draft) -> bool:
    """For an owner that seems gone. If it is too early, the draft says when to ask again."""
    world, owner = draft.world, draft.inputs.owner
    world.confirm(owner)
    if draft.owner:
        world.confirm(owner.its_namespace)
    # The CRD is read after the owner, or its deletion could fall between the two.
    if world.incomplete or (draft.owned and not _is_certain(draft)):
        return False
    draft.gone = True
    if not draft.before.owner_uid:
        draft.memory.cluster = next((ref.cluster for ref in draft.owned if ref.cluster != LOCAL), LOCAL)
    if draft.owner:
        namespace = owner.its_namespace
        draft.problems.append(
            Problem(Reason.NAMESPACE_NOT_FOUND, namespace.key, f"{namespace} is being deleted.")
        )
    return True


def _is_certain(draft: Draft) -> bool:
    world, kind = draft.world, draft.source.kind
    world.confirm_all(ref for ref in draft.owned if draft.is_anchor(ref))
    draft.memory.owner_uid = draft.memory.owner_uid or _owner_uid_on_an_original(draft)
    restored_at = 0.0 if draft.memory.owner_uid else _youngest_confirmed(draft)
    if kind.custom:
        definition = world.confirm(Ref(LOCAL, DEFINITION.name, "", kind.definition))
        if definition is None or definition.terminating:
            draft.wake_at(draft.now + UNWATCHED_RECHECK)
            return False
        if not draft.owner and definition.created > min(seen.created for seen in draft.owned.values()):
            # The CRD was made again, and its objects may be about to follow.
            restored_at = max(restored_at, definition.created)
    grace_ends = restored_at + draft.inputs.restore_grace - draft.clock_offset(LOCAL)
    if restored_at and draft.now < grace_ends:
        draft.wake_at(grace_ends)
        return False
    return True


def _owner_uid_on_an_original(draft: Draft) -> str:
    """A restore gives new UIDs. So an anchor that still has the UID which it records was not restored."""
    records = ((record_on(seen), seen) for ref, seen in draft.owned.items() if draft.is_anchor(ref))
    return next(
        (record.owner_uid for record, seen in records if record and record.anchor_uid == seen.uid), ""
    )


def _youngest_confirmed(draft: Draft) -> float:
    draft.world.confirm_all(draft.owned)
    return max(seen.created for seen in draft.owned.values())


def last_memory(draft: Draft) -> Memory:
    """For an owner with nothing left. If only an anchor told us of it, more of its objects may yet be listed,
    and must not be taken for a restore now that the anchor is gone."""
    before = draft.before
    if not draft.gone and draft.memory.asked:
        return draft.memory  # That it has nothing is worth knowing: no marks can then be its own.
    if before.asked and before.asked.forged and draft.is_impersonated:
        return Memory(asked=before.asked)
    forget_at = before.forget_at or draft.now + _LISTING_SECONDS
    if not draft.gone or not before.owner_uid or before.generation or draft.now >= forget_at:
        return Memory()
    draft.wake_at(forget_at)
    return Memory(owner_uid=before.owner_uid, cluster=before.cluster, forget_at=forget_at)


def remove_unwanted(draft: Draft, ledger: Ledger) -> Iterator[Step]:
    wanted = draft.wanted
    kept = {thing.ref for things in (wanted.accounts, wanted.rbac) for thing in things} | wanted.spared
    if wanted.token:
        kept.add(wanted.token.secret)
        if ledger.secret is None:  # Its readers keep the Secret of the old name until the new one is there.
            kept.update(seen.ref for seen in ledger.old_secrets)
    # Two names can lead to one cluster, and an account that is wanted under either must stay.
    accounts = {seen.uid for account in wanted.accounts if (seen := draft.world.get(account.ref))}
    for seen in sorted(draft.owned.values(), key=lambda seen: _ORDER.index(seen.ref.kind)):
        ref = seen.ref
        if ref in kept or seen.uid in accounts or draft.is_anchor(ref) or seen.terminating:
            continue
        if ref.kind == "ServiceAccount":
            yield from leave_account(draft, seen)
        elif ref.kind == "Secret":
            notice = draft.notice("secret.deleted", ref, seen.uid, draft.why_remove)
            yield Delete(ref=ref, seen=seen, notices=(notice,))
        else:
            yield remove_rbac(draft, seen)


def note_stranded(draft: Draft) -> None:
    for cluster in sorted({ref.cluster for ref in draft.stranded}):
        draft.notes.append(f"What it had on the cluster {cluster} is removed once that can be reached.")
        if draft.world.obstacles[cluster].reason is not Reason.CLUSTER_UNKNOWN:
            draft.back_off()
