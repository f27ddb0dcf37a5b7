"""Tokens that should be dead and still work: a finalizer holds the anchor, or a restore brought it back."""

from tokenherd.model.reasons import Problem, Reason
from tokenherd.model.times import rfc3339
from tokenherd.planning.draft import Draft
from tokenherd.planning.ledger import Ledger

MOST_REMEMBERED = 200


def notice_surviving_tokens(draft: Draft, ledger: Ledger) -> None:
    for record, until in ledger.dying:
        draft.wake_at_server_time(until)
        draft.notes.append(
            f"The token {record.id} works until {rfc3339(until)}, since a finalizer holds its anchor. "
            f"To end it now, remove the finalizers of {record.anchor_ref}."
        )
    killed = draft.before.killed | {
        record.id: int(record.ends_at)
        for record in draft.before.tokens.values()
        if not record.legacy and ledger.killed_by(record) in (Reason.ANCHOR_DELETED, Reason.ACCOUNT_DELETED)
    }
    unexpired = [(token_id, ends_at) for token_id, ends_at in killed.items() if draft.server_now < ends_at]
    draft.memory.killed = dict(unexpired[-MOST_REMEMBERED:])
    # Only the journal knows of the death, and it may not cause a deletion. So this is for people to do.
    for record in ledger.delivered.values():
        if record.id in killed and record.anchor_ref in ledger.anchors and ledger.is_alive(record):
            owner = draft.inputs.owner
            message = (
                f"The token {record.id} was dead and works again, as after a restore of etcd. Kill it with "
                f"`tokenherd revoke {owner.name} -n {owner.namespace} --token-id {record.id}`."
            )
            draft.problems.append(Problem(Reason.TOKEN_REVIVED, record.id, message))
