"""ServiceAccounts: made once, patched in place, shared by owners, and deleted with the last of them."""

from collections.abc import Iterator

from msgspec.structs import replace

from tokenherd.model.events.reasons import Reason
from tokenherd.model.marks import Marks
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.planning.audit.events import report, why_remove, why_write
from tokenherd.planning.context import PlanContext
from tokenherd.planning.desired import Account
from tokenherd.planning.lookups import OwnersOfAccount
from tokenherd.planning.objects.metadata import lacks, with_declared
from tokenherd.planning.objects.writes import can_create, cancel_pending_delete, delete, write
from tokenherd.planning.steps import Step

_PULL_SECRETS, _AUTOMOUNT = "imagePullSecrets", "automountServiceAccountToken"


def ensure_accounts(context: PlanContext) -> Iterator[Step]:
    for account in context.desired.accounts:
        seen = context.observed.get(account.ref)
        if seen is None:
            yield from _create(context, account)
        elif seen.terminating:
            message = f"{account.ref} is being deleted. Remove the finalizers that hold it."
            context.blocked(Reason.ACCOUNT_NOT_FOUND, account.ref, message)
        elif marks := _marks_if_ours(context, seen):
            yield from _join(context, account, seen, marks)
        else:
            context.dependencies.add(account.ref)
            asked = {
                _PULL_SECRETS: account.pull_secrets,
                "labels": account.labels,
                "annotations": account.annotations,
            }
            if left_out := " and ".join(name for name, value in asked.items() if value):
                context.notes.append(f"{left_out} were not added: tokenherd did not make {account.ref}.")


def report_replaced_accounts(context: PlanContext) -> None:
    uids = {}
    for account in context.desired.accounts:
        ref = account.ref
        previous = context.before.account_uids.get(ref.key) or context.from_status.account_uids.get(ref)
        seen = context.observed.get(ref)
        uid = seen.uid if seen else None
        if uid != previous and (uid or previous not in context.before.ended):
            context.observed.get_live(ref)
            if previous:
                _report_loss(context, ref, previous, uid)
            # A worker may have named yet another in the status, and died before it wrote the journal.
            if (named := context.from_status.account_uids.get(ref)) and named not in (previous, uid):
                _report_loss(context, ref, named, None)
        if last := uid or previous:
            uids[ref.key] = last
    context.state.account_uids = uids


def leave_account(context: PlanContext, seen: Snapshot) -> Iterator[Step]:
    marks = context.observed.installation.marks_on(seen)
    assert marks is not None
    me = context.inputs.owner
    # An owner may name the account and not have joined yet: say, one made while tokenherd was down.
    remaining_owners = context.observed.installation.owners_of(seen) - {me}
    is_left_by_another = bool({*marks.outlives} - {me.key})
    if not (remaining_owners or is_left_by_another):
        naming = context.observed.look_up(OwnersOfAccount(seen.ref))
        if naming is None:
            return context.back_off()
        remaining_owners = frozenset(
            owner for owner in naming if owner != me and not _is_leaving(context, owner)
        )
    if not (remaining_owners or is_left_by_another or me.key in marks.adopters):
        yield delete(context, seen, why_remove(context))
        return
    marks = replace(marks, owners=tuple(sorted(owner.key for owner in remaining_owners)))
    body = _account_body(context, Account(seen.ref), seen, marks)
    if not remaining_owners:
        body["metadata"]["labels"] |= dict.fromkeys(context.observed.installation.labels(seen.ref))
    yield write(context, seen.ref, seen, body, why_remove(context))


def _report_loss(context: PlanContext, account: Ref, previous: str, uid: str | None) -> None:
    if uid:
        report(
            context,
            "serviceaccount.replaced",
            account,
            uid,
            Reason.ACCOUNT_REPLACED,
            f"{previous}>{uid}",
            previous_uid=previous,
        )
    # Where tokenherd mints no token, others do, and all of theirs are dead.
    if context.desired.token is None and previous not in context.before.ended:
        report(context, "token.invalidated", account, previous, Reason.ACCOUNT_DELETED, previous)
        context.state.ended |= {previous}


def _is_leaving(context: PlanContext, owner: Ref) -> bool:
    namespace = context.observed.get_live(owner.its_namespace) if owner.namespace else None
    return bool(namespace and namespace.terminating)


def _marks_if_ours(context: PlanContext, seen: Snapshot) -> Marks | None:
    installation = context.observed.installation
    return installation.marks_on(seen) or (
        installation.mark(seen.ref) if installation.lost_its_marks(seen) else None
    )


def _create(context: PlanContext, account: Account) -> Iterator[Step]:
    if not can_create(context, account.ref):
        return
    if not account.create:
        message = f"{account.ref} does not exist. Create it, or set serviceAccount.create to true."
        context.blocked(Reason.ACCOUNT_NOT_FOUND, account.ref, message)
        return
    yield from _join(context, account, None, context.observed.installation.mark(account.ref))


def _join(context: PlanContext, account: Account, seen: Snapshot | None, marks: Marks) -> Iterator[Step]:
    marks = replace(marks, owners=tuple(sorted({*marks.owners, context.inputs.owner.key})))
    body = _account_body(context, account, seen, marks)
    if seen is None or body.keys() != {"metadata"} or lacks(seen, body["metadata"]):
        yield write(context, account.ref, seen, body, why_write(context, account.ref, seen))
    else:
        yield from cancel_pending_delete(context, seen)


def _account_body(context: PlanContext, account: Account, seen: Snapshot | None, marks: Marks) -> Json:
    """The metadata, and the fields that must change, once this owner declares just what `account` says."""
    me, annotation = context.inputs.owner, context.source.pull_secrets_annotation
    fields = seen.fields if seen else {}
    marks, entries = _pull_secrets(marks, fields, me.key, account.pull_secrets, listed=annotation is not None)
    marks, automount = _automount(marks, fields, me.key, account.automount)
    token = context.desired.token
    adopts = token and token.template.adopt and token.account == account.ref
    adopters = {*marks.adopters} - {me.key} | ({me.key} if adopts else set())
    marks = replace(marks, adopters=tuple(sorted(adopters)))
    body = {"metadata": with_declared(context, account.ref, seen, marks, account.labels, account.annotations)}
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
    present = {entry.get("name") for entry in entries}
    ours = {name for names in marks.pull_secrets.values() for name in names}
    mine = tuple(name for name in dict.fromkeys(declared) if listed or name in ours or name not in present)
    tracked = {owner: names for owner, names in (marks.pull_secrets | {me: mine}).items() if names}
    dropped = ours - {name for names in tracked.values() for name in names}
    kept = [entry for entry in entries if entry.get("name") not in dropped]
    added = [{"name": name} for name in mine if name not in present]
    return replace(marks, pull_secrets=tracked), kept + added


def _automount(marks: Marks, fields: Json, me: str, declared: bool | None) -> tuple[Marks, bool | None]:
    """Where owners disagree, false wins. A value that no owner ever declared is someone else's."""
    votes = {owner: vote for owner, vote in (marks.automount | {me: declared}).items() if vote is not None}
    unvoted = None if marks.automount else fields.get(_AUTOMOUNT)
    return replace(marks, automount=votes), all(votes.values()) if votes else unvoted
