"""One owner's share of an account that other owners, and other controllers, write too."""

from msgspec.structs import replace

from tokenherd.model.marks import Marks
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Json, Snapshot
from tokenherd.planning.draft import Draft
from tokenherd.planning.wanted import Account

_PULL_SECRETS, _AUTOMOUNT = "imagePullSecrets", "automountServiceAccountToken"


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
