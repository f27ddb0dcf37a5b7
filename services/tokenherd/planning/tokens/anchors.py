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
from tokenherd.planning.context import PlanContext, lacks
from tokenherd.planning.steps import Delete, Step, Write
from tokenherd.planning.tokens.state import TokenState

MAX_LIVE_TOKENS = 10
MOST_REMEMBERED = 200


def with_record(metadata: Json, record: TokenRecord) -> Json:
    return {
        "labels": metadata["labels"] | {TOKEN_ID: record.id},
        "annotations": metadata["annotations"] | {TOKEN: versioned_json.dump(record)},
    }


def plan_anchors(context: PlanContext, token_state: TokenState) -> Iterator[Step]:
    replaced: list[tuple[TokenRecord, Snapshot]] = []
    undelivered: list[Snapshot] = []
    for anchor in token_state.anchors.values():
        record = token_state.record_for(anchor)
        if anchor.terminating:
            continue
        if record is None or not token_state.is_alive(record):
            # A worker labels an anchor before it delivers, so this delete also fences one that is paused.
            yield Delete(ref=anchor.ref, seen=anchor)
        elif reason := _why_unwanted(context, token_state, record):
            yield _revoke(context, anchor, record, reason)
        elif token_state.current and record.id == token_state.current.id:
            context.requeue_at_server_time(record.ends_at)
            yield from _keep(context, anchor, record)
        elif record.id in token_state.delivered:
            since = int(context.server_now) if record.replaced_at is None else record.replaced_at
            replaced.append((replace(record, replaced_at=since), anchor))
        else:
            undelivered.append(anchor)
    yield from _retire(context, replaced)
    yield from _abandon(context, token_state, undelivered)


def _why_unwanted(context: PlanContext, token_state: TokenState, record: TokenRecord) -> Reason | None:
    token = context.desired.token
    if token is None:
        return context.why_remove
    causes = (
        (Reason.OWNER_REPLACED, record.owner_uid != context.state.owner_uid),
        (Reason.SPEC_CHANGED, record.account != token.account),
        (Reason.DISABLED, token.disabled),
        (Reason.REVOCATION_REQUESTED, token_state.is_revoked(record)),
    )
    return next((reason for reason, found in causes if found), None)


def _retire(context: PlanContext, replaced: list[tuple[TokenRecord, Snapshot]]) -> Iterator[Step]:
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


def _abandon(context: PlanContext, token_state: TokenState, undelivered: list[Snapshot]) -> Iterator[Step]:
    secret, written = token_state.secret, context.observed.written
    if secret and secret.ref not in written and any(anchor.ref not in written for anchor in undelivered):
        # The worker that minted these may only be paused. A new resourceVersion makes its delivery fail.
        event = context.write_event(secret.ref, secret, Reason.DELIVERY_ABANDONED)
        yield Write(ref=secret.ref, seen=secret, body={"metadata": {}}, events=(event,))
        undelivered = [anchor for anchor in undelivered if anchor.ref in written]
    for anchor in undelivered:
        yield Delete(ref=anchor.ref, seen=anchor)


def _keep(context: PlanContext, anchor: Snapshot, record: TokenRecord) -> Iterator[Step]:
    metadata = with_record(context.metadata(anchor.ref), record)
    if lacks(anchor, metadata):
        yield Write(ref=anchor.ref, seen=anchor, body={"metadata": metadata})


def _revoke(context: PlanContext, anchor: Snapshot, record: TokenRecord, reason: Reason) -> Step:
    # A second death is not a repeat of the first.
    identity = f"{record.id} {context.inputs.plan_id}" if record.id in context.before.killed else record.id
    event = context.event(
        "token.revoked", record.account, record.account_uid, reason, identity, token_id=record.id
    )
    return Delete(ref=anchor.ref, seen=anchor, events=(event,))


def report_surviving_tokens(context: PlanContext, token_state: TokenState) -> None:
    for record, until in token_state.dying:
        context.requeue_at_server_time(until)
        context.notes.append(
            f"The token {record.id} works until {rfc3339(until)}, since a finalizer holds its anchor. "
            f"To end it now, remove the finalizers of {record.anchor_ref}."
        )
    killed = context.before.killed | {
        record.id: int(record.ends_at)
        for record in context.before.tokens.values()
        if not record.legacy
        and token_state.killed_by(record) in (Reason.ANCHOR_DELETED, Reason.ACCOUNT_DELETED)
    }
    unexpired = [(token_id, ends_at) for token_id, ends_at in killed.items() if context.server_now < ends_at]
    context.state.killed = dict(unexpired[-MOST_REMEMBERED:])
    # Only the journal knows of the death, and it may not cause a deletion. So this is for people to do.
    for record in token_state.delivered.values():
        if record.id in killed and record.anchor_ref in token_state.anchors and token_state.is_alive(record):
            owner = context.inputs.owner
            message = (
                f"The token {record.id} was dead and works again, as after a restore of etcd. Kill it with "
                f"`tokenherd revoke {owner.name} -n {owner.namespace} --token-id {record.id}`."
            )
            context.problems.append(Problem(Reason.TOKEN_REVIVED, record.id, message))
