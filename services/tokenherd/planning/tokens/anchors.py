"""Anchors: the empty Secret that each token is bound to. Deleting one kills its token."""

from collections.abc import Iterator

from msgspec.structs import replace

from tokenherd.model.events.reasons import Reason
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.text import versioned_json
from tokenherd.model.tokens import TOKEN, TOKEN_ID, TokenRecord
from tokenherd.planning.audit.events import new_event, why_remove
from tokenherd.planning.context import PlanContext
from tokenherd.planning.objects.metadata import lacks, metadata_for
from tokenherd.planning.objects.orphans import is_orphaned
from tokenherd.planning.objects.writes import write
from tokenherd.planning.steps import Delete, Step, Write
from tokenherd.planning.tokens.renewal import outlives_access
from tokenherd.planning.tokens.state import TokenState

MAX_LIVE_TOKENS = 10


def with_record(metadata: Json, record: TokenRecord) -> Json:
    return {
        "labels": metadata["labels"] | {TOKEN_ID: record.id},
        "annotations": metadata["annotations"] | {TOKEN: versioned_json.dump(record)},
    }


def plan_anchors(context: PlanContext, tokens: TokenState) -> Iterator[Step]:
    replaced: list[tuple[TokenRecord, Snapshot]] = []
    undelivered: list[Snapshot] = []
    for anchor in tokens.anchors.values():
        record = tokens.record_for(anchor)
        if anchor.terminating:
            continue
        if record is None or not tokens.is_alive(record):
            # A worker labels an anchor before it delivers, so this delete also stops one that is frozen.
            yield Delete(ref=anchor.ref, seen=anchor)
        elif is_orphaned(context, anchor):
            context.requeue_at_server_time(record.ends_at)  # Then its anchor is of no more use.
        elif reason := _why_unwanted(context, tokens, record):
            yield _revoke(context, anchor, record, reason)
        elif tokens.current and record.id == tokens.current.id:
            context.requeue_at_server_time(record.ends_at)
            yield from _keep(context, anchor, record)
        elif record.id in tokens.delivered:
            since = int(context.server_now) if record.replaced_at is None else record.replaced_at
            replaced.append((replace(record, replaced_at=since), anchor))
        else:
            undelivered.append(anchor)
    yield from _plan_replaced(context, replaced)
    yield from _delete_undelivered(context, tokens, undelivered)


def _why_unwanted(context: PlanContext, tokens: TokenState, record: TokenRecord) -> Reason | None:
    token = context.desired.token
    if token is None:
        return why_remove(context)
    is_replaced = record.id in tokens.delivered and not (tokens.current and record.id == tokens.current.id)
    causes = (
        (Reason.OWNER_REPLACED, record.owner_uid != context.state.owner_uid),
        (Reason.SPEC_CHANGED, record.account != token.account),
        (Reason.DISABLED, token.disabled),
        (Reason.EXPIRED, token.expired),
        (Reason.REVOCATION_REQUESTED, tokens.is_revoked(record)),
        (Reason.SPEC_CHANGED, is_replaced and outlives_access(record, token, context.server_now)),
    )
    return next((reason for reason, found in causes if found), None)


def _plan_replaced(context: PlanContext, replaced: list[tuple[TokenRecord, Snapshot]]) -> Iterator[Step]:
    overlap = context.desired.token.overlap if context.desired.token else None
    replaced.sort(key=lambda pair: (pair[0].issued_at, pair[0].replaced_at, pair[0].repairs), reverse=True)
    for rank, (record, anchor) in enumerate(replaced, start=2):
        assert record.replaced_at is not None
        until = record.ends_at if overlap is None else min(record.ends_at, record.replaced_at + overlap)
        if context.server_now >= until:
            yield _revoke(context, anchor, record, Reason.OVERLAP_ENDED)
        elif rank > MAX_LIVE_TOKENS:
            yield _revoke(context, anchor, record, Reason.TOO_MANY_TOKENS)
        else:
            context.requeue_at_server_time(until)
            yield from _keep(context, anchor, record)


def _delete_undelivered(
    context: PlanContext, tokens: TokenState, undelivered: list[Snapshot]
) -> Iterator[Step]:
    secret, written = tokens.secret, context.observed.written
    if secret and secret.ref not in written and any(anchor.ref not in written for anchor in undelivered):
        # The worker that minted these may only be frozen. A new resourceVersion makes its delivery fail.
        yield write(context, secret.ref, secret, {"metadata": {}}, Reason.DELIVERY_ABANDONED)
        undelivered = [anchor for anchor in undelivered if anchor.ref in written]
    for anchor in undelivered:
        yield Delete(ref=anchor.ref, seen=anchor)


def _keep(context: PlanContext, anchor: Snapshot, record: TokenRecord) -> Iterator[Step]:
    metadata = with_record(metadata_for(context, anchor.ref), record)
    if lacks(anchor, metadata):
        yield Write(ref=anchor.ref, seen=anchor, body={"metadata": metadata})


def _revoke(context: PlanContext, anchor: Snapshot, record: TokenRecord, reason: Reason) -> Step:
    # A second death is not a repeat of the first.
    identity = f"{record.id} {context.inputs.plan_id}" if record.id in context.before.killed else record.id
    event = new_event(
        context, "token.revoked", record.account, record.account_uid, reason, identity, token_id=record.id
    )
    return Delete(ref=anchor.ref, seen=anchor, events=(event,))
