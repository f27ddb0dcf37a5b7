"""Removing what bears an owner's marks and is no longer asked for."""

from collections.abc import Iterator

from tokenherd.model.reasons import Reason
from tokenherd.planning.accounts import leave_account
from tokenherd.planning.draft import Draft
from tokenherd.planning.ledger import Ledger
from tokenherd.planning.rbac import remove_rbac
from tokenherd.planning.steps import Delete, Step

_ORDER = ("Secret", "ClusterRoleBinding", "RoleBinding", "Role", "ServiceAccount")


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
