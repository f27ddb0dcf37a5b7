"""ServiceAccounts: made once, patched in place, shared between owners, and gone with the last of them."""

from collections.abc import Iterator

from msgspec.structs import replace

from tokenherd.model.marks import Marks
from tokenherd.model.reasons import Reason
from tokenherd.model.snapshot import Json, Snapshot
from tokenherd.planning.draft import Draft, lacks
from tokenherd.planning.steps import Delete, Step, Write
from tokenherd.planning.wanted import Account


def ensure_accounts(draft: Draft) -> Iterator[Step]:
    for account in draft.wanted.accounts:
        seen = draft.world.get(account.ref)
        if seen is None:
            yield from _create(draft, account)
        elif seen.terminating:
            message = f"{account.ref} is being deleted. Remove the finalizers that hold it."
            draft.blocked(Reason.ACCOUNT_NOT_FOUND, account.ref, message)
        elif marks := _marks_if_ours(draft, seen):
            yield from _join(draft, account, seen, marks)
        else:
            draft.needs.add(account.ref)
            if account.pull_secrets:
                draft.notes.append(f"imagePullSecrets were not added: tokenherd did not make {account.ref}.")


def notice_replaced_accounts(draft: Draft) -> None:
    uids = {}
    for account in draft.wanted.accounts:
        ref = account.ref
        previous = draft.before.account_uids.get(ref.key) or draft.recalled.account_uids.get(ref)
        seen = draft.world.get(ref)
        if seen and seen.uid != previous:
            draft.world.confirm(ref)
            if previous:
                identity = f"{previous}>{seen.uid}"
                draft.findings.append(
                    draft.notice(
                        "serviceaccount.replaced",
                        ref,
                        seen.uid,
                        Reason.ACCOUNT_REPLACED,
                        identity,
                        previous_uid=previous,
                    )
                )
        if uid := (seen.uid if seen else previous):
            uids[ref.key] = uid
    draft.memory.account_uids = uids


def leave_account(draft: Draft, seen: Snapshot) -> Iterator[Step]:
    marks = draft.world.installation.marks_on(seen)
    assert marks is not None
    me = draft.inputs.owner
    heirs = {owner.key for owner in draft.world.installation.owners_of(seen) - {me}}
    # An owner may name the account and not have joined yet: say, one made while tokenherd was down.
    heirs = heirs or {owner.key for owner in draft.world.named_by(seen.ref) - {me}}
    if not heirs:
        notice = draft.notice("serviceaccount.deleted", seen.ref, seen.uid, draft.why_remove)
        yield Delete(ref=seen.ref, seen=seen, notices=(notice,))
        return
    marks, fields = _with_pull_secrets(replace(marks, owners=tuple(sorted(heirs))), seen, me.key, ())
    yield Write(
        ref=seen.ref,
        seen=seen,
        body={"metadata": draft.metadata(seen.ref, marks), **fields},
        notices=(draft.write_notice(seen.ref, seen, draft.why_remove),),
    )


def _marks_if_ours(draft: Draft, seen: Snapshot) -> Marks | None:
    installation = draft.world.installation
    return installation.mark(seen.ref) if installation.lost_its_marks(seen) else installation.marks_on(seen)


def _create(draft: Draft, account: Account) -> Iterator[Step]:
    if not draft.can_create(account.ref):
        return
    if not account.create:
        message = f"{account.ref} does not exist. Create it, or set serviceAccount.create to true."
        draft.blocked(Reason.ACCOUNT_NOT_FOUND, account.ref, message)
        return
    yield from _join(draft, account, None, draft.world.installation.mark(account.ref))


def _join(draft: Draft, account: Account, seen: Snapshot | None, marks: Marks) -> Iterator[Step]:
    me = draft.inputs.owner.key
    marks = replace(marks, owners=tuple(sorted({*marks.owners, me})))
    marks, fields = _with_pull_secrets(marks, seen, me, account.pull_secrets)
    metadata = draft.metadata(account.ref, marks)
    if seen is None or fields or lacks(seen, metadata):
        notice = draft.write_notice(account.ref, seen, draft.why_write(account.ref, seen))
        yield Write(ref=account.ref, seen=seen, body={"metadata": metadata, **fields}, notices=(notice,))


def _with_pull_secrets(
    marks: Marks, seen: Snapshot | None, me: str, declared: tuple[str, ...]
) -> tuple[Marks, Json]:
    """The marks, and the changed field if any, once `me` declares just these pull secrets.

    Only a name that tokenherd added is ever taken out, and only when no owner declares it any more.
    """
    entries: list[Json] = (seen.fields.get("imagePullSecrets") or []) if seen else []
    present = {entry.get("name") for entry in entries}
    ours = {name for names in marks.pull_secrets.values() for name in names}
    mine = tuple(name for name in dict.fromkeys(declared) if name in ours or name not in present)
    tracked = {owner: names for owner, names in (marks.pull_secrets | {me: mine}).items() if names}
    dropped = ours - {name for names in tracked.values() for name in names}
    wanted = [entry for entry in entries if entry.get("name") not in dropped]
    wanted += [{"name": name} for name in mine if name not in present]
    return replace(marks, pull_secrets=tracked), {"imagePullSecrets": wanted} if wanted != entries else {}
