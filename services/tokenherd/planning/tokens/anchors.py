"""Anchors: the empty Secret that each token is bound to. Deleting one kills its token.

Tokens that should be dead and still work: a finalizer holds the anchor, or a restore brought it back.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.text import versioned_json
from tokenherd.model.text.times import rfc3339
from tokenherd.model.tokens import TOKEN, TOKEN_ID, TokenRecord
from tokenherd.planning.context import Draft, lacks
from tokenherd.planning.steps import Delete, Step, Write
from tokenherd.planning.tokens.state import Ledger

MAX_LIVE_TOKENS = 10
MOST_REMEMBERED = 200


def with_record(metadata: Json, record: TokenRecord) -> Json:
    return {
        "labels": metadata["labels"] | {TOKEN_ID: record.id},
        "annotations": metadata["annotations"] | {TOKEN: versioned_json.dump(record)},
    }


def tend_anchors(draft: Draft, ledger: Ledger) -> Iterator[Step]:
    replaced: list[tuple[TokenRecord, Snapshot]] = []
    undelivered: list[Snapshot] = []
    for anchor in ledger.anchors.values():
        record = ledger.record_for(anchor)
        if anchor.terminating:
            continue
        if record is None or not ledger.is_alive(record):
            # A worker labels an anchor before it delivers, so this delete also fences one that is paused.
            yield Delete(ref=anchor.ref, seen=anchor)
        elif reason := _why_unwanted(draft, ledger, record):
            yield _revoke(draft, anchor, record, reason)
        elif ledger.current and record.id == ledger.current.id:
            draft.wake_at_server_time(record.ends_at)
            yield from _keep(draft, anchor, record)
        elif record.id in ledger.delivered:
            since = int(draft.server_now) if record.replaced_at is None else record.replaced_at
            replaced.append((replace(record, replaced_at=since), anchor))
        else:
            undelivered.append(anchor)
    yield from _retire(draft, replaced)
    yield from _abandon(draft, ledger, undelivered)


def _why_unwanted(draft: Draft, ledger: Ledger, record: TokenRecord) -> Reason | None:
    token = draft.wanted.token
    if token is None:
        return draft.why_remove
    causes = (
        (Reason.OWNER_REPLACED, record.owner_uid != draft.memory.owner_uid),
        (Reason.SPEC_CHANGED, record.account != token.account),
        (Reason.DISABLED, token.disabled),
        (Reason.REVOCATION_REQUESTED, ledger.is_revoked(record)),
    )
    return next((reason for reason, found in causes if found), None)


def _retire(draft: Draft, replaced: list[tuple[TokenRecord, Snapshot]]) -> Iterator[Step]:
    overlap = draft.wanted.token.overlap if draft.wanted.token else None
    replaced.sort(key=lambda pair: (pair[0].issued_at, pair[0].replaced_at, pair[0].repairs), reverse=True)
    for rank, (record, anchor) in enumerate(replaced, start=2):
        assert record.replaced_at is not None
        until = record.ends_at if overlap is None else min(record.ends_at, record.replaced_at + overlap)
        if draft.server_now >= until:
            yield _revoke(draft, anchor, record, Reason.OVERLAP_ENDED)
        elif rank > MAX_LIVE_TOKENS:
            yield _revoke(draft, anchor, record, Reason.TOO_MANY_TOKENS)
        else:
            draft.wake_at_server_time(until)
            yield from _keep(draft, anchor, record)


def _abandon(draft: Draft, ledger: Ledger, undelivered: list[Snapshot]) -> Iterator[Step]:
    secret, written = ledger.secret, draft.world.written
    if secret and secret.ref not in written and any(anchor.ref not in written for anchor in undelivered):
        # The worker that minted these may only be paused. A new resourceVersion makes its delivery fail.
        notice = draft.write_notice(secret.ref, secret, Reason.DELIVERY_ABANDONED)
        yield Write(ref=secret.ref, seen=secret, body={"metadata": {}}, notices=(notice,))
        undelivered = [anchor for anchor in undelivered if anchor.ref in written]
    for anchor in undelivered:
        yield Delete(ref=anchor.ref, seen=anchor)


def _keep(draft: Draft, anchor: Snapshot, record: TokenRecord) -> Iterator[Step]:
    metadata = with_record(draft.metadata(anchor.ref), record)
    if lacks(anchor, metadata):
        yield Write(ref=anchor.ref, seen=anchor, body={"metadata": metadata})


def _revoke(draft: Draft, anchor: Snapshot, record: TokenRecord, reason: Reason) -> Step:
    # A second death is not a repeat of the first.
    identity = f"{record.id} {draft.inputs.plan_id}" if record.id in draft.before.killed else record.id
    notice = draft.notice(
        "token.revoked", record.account, record.account_uid, reason, identity, token_id=record.id
    )
    return Delete(ref=anchor.ref, seen=anchor, notices=(notice,))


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
