"""Anchors: the empty Secret that each token is bound to. Deleting one kills its token."""

from collections.abc import Iterator

from msgspec.structs import replace

from tokenherd.model import stored
from tokenherd.model.reasons import Reason
from tokenherd.model.snapshot import Json, Snapshot
from tokenherd.model.tokens import TOKEN, TOKEN_ID, TokenRecord, record_on
from tokenherd.planning.draft import Draft, lacks
from tokenherd.planning.ledger import Ledger
from tokenherd.planning.steps import Delete, Step, Write

MAX_LIVE_TOKENS = 10


def with_record(metadata: Json, record: TokenRecord) -> Json:
    return {
        "labels": metadata["labels"] | {TOKEN_ID: record.id},
        "annotations": metadata["annotations"] | {TOKEN: stored.dump(record)},
    }


def tend_anchors(draft: Draft, ledger: Ledger) -> Iterator[Step]:
    replaced: list[tuple[TokenRecord, Snapshot]] = []
    undelivered: list[Snapshot] = []
    for anchor in ledger.anchors.values():
        record = _record_for(anchor, ledger)
        if anchor.terminating:
            continue
        if record is None or not ledger.is_alive(record):
            # A worker labels an anchor before it delivers, so this delete also fences one that is paused.
            yield Delete(ref=anchor.ref, seen=anchor)
        elif reason := _why_unwanted(draft, record):
            yield _revoke(draft, anchor, record, reason)
        elif ledger.current and record.id == ledger.current.id:
            draft.wake_at(record.ends_at)
            yield from _keep(draft, anchor, record)
        elif record.id in ledger.delivered:
            since = int(draft.now) if record.replaced_at is None else record.replaced_at
            replaced.append((replace(record, replaced_at=since), anchor))
        else:
            undelivered.append(anchor)
    yield from _retire(draft, replaced)
    yield from _abandon(draft, ledger, undelivered)


def _record_for(anchor: Snapshot, ledger: Ledger) -> TokenRecord | None:
    in_secret = ledger.delivery.token if ledger.delivery else None
    records = (record_on(anchor), in_secret)
    return next(
        (record for record in records if record and record.anchor_ref == anchor.ref and not record.legacy),
        None,
    )


def _why_unwanted(draft: Draft, record: TokenRecord) -> Reason | None:
    token = draft.wanted.token
    if token and record.owner_uid != draft.memory.owner_uid:
        return Reason.OWNER_REPLACED
    return draft.why_remove if token is None or record.account != token.account else None


def _retire(draft: Draft, replaced: list[tuple[TokenRecord, Snapshot]]) -> Iterator[Step]:
    overlap = draft.wanted.token.overlap if draft.wanted.token else None
    replaced.sort(key=lambda pair: (pair[0].issued_at, pair[0].replaced_at, pair[0].repairs), reverse=True)
    for rank, (record, anchor) in enumerate(replaced, start=2):
        assert record.replaced_at is not None
        until = record.ends_at if overlap is None else min(record.ends_at, record.replaced_at + overlap)
        if draft.now >= until:
            yield _revoke(draft, anchor, record, Reason.OVERLAP_ENDED)
        elif rank > MAX_LIVE_TOKENS:
            yield _revoke(draft, anchor, record, Reason.TOO_MANY_TOKENS)
        else:
            draft.wake_at(until)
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
    notice = draft.notice(
        "token.revoked", record.account, record.account_uid, reason, record.id, token_id=record.id
    )
    return Delete(ref=anchor.ref, seen=anchor, notices=(notice,))
