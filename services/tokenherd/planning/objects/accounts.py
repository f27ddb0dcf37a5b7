"""ServiceAccounts: made once, patched in place, shared between owners, and gone with the last of them.

One owner's share of an account that other owners, and other controllers, write too.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from tokenherd.model.events.reasons import Reason
from tokenherd.model.marks import Marks
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.planning.context import Draft, lacks, reprieve
from tokenherd.planning.desired import Account
from tokenherd.planning.observed import WhoNames
from tokenherd.planning.steps import Delete, Step, Write

_PULL_SECRETS, _AUTOMOUNT = "imagePullSecrets", "automountServiceAccountToken"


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
        uid = seen.uid if seen else None
        if uid != previous and (uid or previous not in draft.before.ended):
            draft.world.confirm(ref)
            if previous:
                _notice_loss(draft, ref, previous, uid)
            # A worker may have named yet another in the status, and died before it told the journal.
            if (named := draft.recalled.account_uids.get(ref)) and named not in (previous, uid):
                _notice_loss(draft, ref, named, None)
        if last := uid or previous:
            uids[ref.key] = last
    draft.memory.account_uids = uids


def leave_account(draft: Draft, seen: Snapshot) -> Iterator[Step]:
    marks = draft.world.installation.marks_on(seen)
    assert marks is not None
    me = draft.inputs.owner
    # An owner may name the account and not have joined yet: say, one made while tokenherd was down.
    heirs = draft.world.installation.owners_of(seen) - {me}
    if not heirs:
        naming = draft.world.ask(WhoNames(seen.ref))
        if naming is None:
            return draft.back_off()
        heirs = frozenset(owner for owner in naming if owner != me and not _is_leaving(draft, owner))
    if not heirs:
        notice = draft.notice("serviceaccount.deleted", seen.ref, seen.uid, draft.why_remove)
        yield Delete(ref=seen.ref, seen=seen, notices=(notice,))
        return
    marks = replace(marks, owners=tuple(sorted(owner.key for owner in heirs)))
    yield Write(
        ref=seen.ref,
        seen=seen,
        body=declaring(draft, Account(seen.ref), seen, marks),
        notices=(draft.write_notice(seen.ref, seen, draft.why_remove),),
    )


def _notice_loss(draft: Draft, account: Ref, previous: str, uid: str | None) -> None:
    if uid:
        replaced = draft.notice(
            "serviceaccount.replaced",
            account,
            uid,
            Reason.ACCOUNT_REPLACED,
            f"{previous}>{uid}",
            previous_uid=previous,
        )
        draft.findings.append(replaced)
    # Where tokenherd mints no token, others do, and all of theirs are dead.
    if draft.wanted.token is None and previous not in draft.before.ended:
        draft.findings.append(
            draft.notice("token.invalidated", account, previous, Reason.ACCOUNT_DELETED, previous)
        )
        draft.memory.ended |= {previous}


def _is_leaving(draft: Draft, owner: Ref) -> bool:
    namespace = draft.world.confirm(owner.its_namespace) if owner.namespace else None
    return bool(namespace and namespace.terminating)


def _marks_if_ours(draft: Draft, seen: Snapshot) -> Marks | None:
    installation = draft.world.installation
    return installation.marks_on(seen) or (
        installation.mark(seen.ref) if installation.lost_its_marks(seen) else None
    )


def _create(draft: Draft, account: Account) -> Iterator[Step]:
    if not draft.can_create(account.ref):
        return
    if not account.create:
        message = f"{account.ref} does not exist. Create it, or set serviceAccount.create to true."
        draft.blocked(Reason.ACCOUNT_NOT_FOUND, account.ref, message)
        return
    yield from _join(draft, account, None, draft.world.installation.mark(account.ref))


def _join(draft: Draft, account: Account, seen: Snapshot | None, marks: Marks) -> Iterator[Step]:
    marks = replace(marks, owners=tuple(sorted({*marks.owners, draft.inputs.owner.key})))
    body = declaring(draft, account, seen, marks)
    if seen is None or body.keys() != {"metadata"} or lacks(seen, body["metadata"]):
        notice = draft.write_notice(account.ref, seen, draft.why_write(account.ref, seen))
        yield Write(ref=account.ref, seen=seen, body=body, notices=(notice,))
    else:
        yield from reprieve(draft, seen)


def declaring(draft: Draft, account: Account, seen: Snapshot | None, marks: Marks) -> Json:
    """The metadata, and the fields that must change, once this owner declares just what `account` says."""
    me, annotation = draft.inputs.owner, draft.source.pull_secrets_annotation
    fields = seen.fields if seen else {}
    marks, entries = _pull_secrets(marks, fields, me.key, account.pull_secrets, listed=annotation is not None)
    marks, automount = _automount(marks, fields, me.key, account.automount)
    body = {"metadata": draft.metadata(account.ref, seen, marks)}
    if annotation:
        peers = sorted(
            key for key in marks.pull_secrets if (ref := Ref.from_key(key)) and ref.kind == me.kind
        )
        names = dict.fromkeys(name for peer in peers for name in marks.pull_secrets[peer])
        body["metadata"]["annotations"][annotation] = ",".join(names)
    changes = {_PULL_SECRETS: entries or None, _AUTOMOUNT: automount}
    return body | {name: value for name, value in changes.items() if value != fields.get(name)}


def _pull_secrets(
    marks: Marks, fields: Json, me: str, declared: tuple[str, ...], *, listed: bool
) -> tuple[Marks, list[Json]]:
    """A name is taken out only if it is ours, and no owner declares it any more.

    One that was there before we declared it stays someone else's, unless the API lists all that it declares.
    """
    entries: list[Json] = fields.get(_PULL_SECRETS) or []
    if not (declared or marks.pull_secrets):
        return marks, entries
    present = {entry.get("name") for entry in entries}
    ours = {name for names in marks.pull_secrets.values() for name in names}
    mine = tuple(name for name in dict.fromkeys(declared) if listed or name in ours or name not in present)
    tracked = {owner: names for owner, names in (marks.pull_secrets | {me: mine}).items() if names}
    dropped = ours - {name for names in tracked.values() for name in names}
    kept = [entry for entry in entries if entry.get("name") not in dropped]
    return replace(marks, pull_secrets=tracked), kept + [
        {"name": name} for name in mine if name not in present
    ]


def _automount(marks: Marks, fields: Json, me: str, declared: bool | None) -> tuple[Marks, bool | None]:
    """Where owners disagree, false wins. A value that no owner ever declared is someone else's."""
    if declared is None and not marks.automount:
        return marks, fields.get(_AUTOMOUNT)
    votes = {owner: vote for owner, vote in (marks.automount | {me: declared}).items() if vote is not None}
    unvoted = None if marks.automount else fields.get(_AUTOMOUNT)
    return replace(marks, automount=votes), all(votes.values()) if votes else unvoted
