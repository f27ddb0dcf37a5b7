"""Keeping a live token in the Secret, and noticing when someone else has killed one."""

from collections.abc import Iterator

from msgspec.structs import replace

from tokenherd.model.events import SecretName
from tokenherd.model.kinds import LEGACY_ACCOUNT_UID
from tokenherd.model.reasons import Problem, Reason
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot
from tokenherd.model.times import rfc3339
from tokenherd.model.tokens import LEGACY_TYPE, Delivery, legacy_id
from tokenherd.planning import renewal
from tokenherd.planning.draft import UNWATCHED_RECHECK, Draft, lacks
from tokenherd.planning.gate import gate_is_open
from tokenherd.planning.layout import asked_metadata, layout_digest
from tokenherd.planning.ledger import Ledger
from tokenherd.planning.steps import Issue, Rewrite, Step, Write
from tokenherd.planning.wanted import Token

_MOST_LISTED_SECRETS = 16


def notice_dead_tokens(draft: Draft, ledger: Ledger) -> None:
    ended = set(draft.memory.ended) & {*ledger.delivered, *draft.memory.account_uids.values()}
    token = draft.wanted.token
    # Then the deaths were ours, even if the journal that said so is lost.
    was_disabled = draft.recalled.disabled or (token is not None and token.disabled)
    for record in ledger.delivered.values():
        reason = ledger.killed_by(record)
        if (
            reason is Reason.ANCHOR_DELETED
            and not record.legacy
            and (was_disabled or ledger.is_revoked(record))
        ):
            continue
        if reason and draft.now < record.ends_at and record.id not in ended:
            ended.add(record.id)
            draft.findings.append(
                draft.notice(
                    "token.invalidated",
                    record.account,
                    record.account_uid,
                    reason,
                    record.id,
                    token_id=record.id,
                )
            )
    draft.memory.ended = frozenset(ended)
    draft.memory.tokens = {key: record for key, record in ledger.delivered.items() if ledger.is_alive(record)}


def ensure_token(draft: Draft, ledger: Ledger) -> Iterator[Step]:
    token = draft.wanted.token
    if token is None:
        return
    if token.disabled:
        still = (
            " Its legacy token cannot be revoked: delete that Secret."
            if ledger.live_token and ledger.live_token.legacy
            else ""
        )
        message = f"It is disabled, so it gets no token. Set spec.disabled to false.{still}"
        draft.problems.insert(0, Problem(Reason.DISABLED, token.secret.key, message))
        return
    if ledger.squatter:
        draft.conflict(ledger.squatter, "Delete it, or set secret.name to another name.")
        return
    account = draft.world.get(token.account)
    if account is None or account.terminating:
        return  # The account's own phase has said why.
    legacy = _legacy_secret(draft, account) if token.legacy else None
    secret, cause = ledger.secret, _why_issue(draft, ledger, token, account, legacy)
    if cause is None:
        assert secret and ledger.delivery
        if not legacy:
            draft.wake_at(renewal.renew_at(ledger.delivery.token))
        yield from _keep_shape(draft, token, secret, ledger.delivery)
    elif _is_writable(draft, secret) and not _backing_off(draft, ledger, token, cause):
        issue = _issue(draft, ledger, token, account, cause)
        is_first = cause is Reason.OWNER_REPLACED or not (ledger.current or secret or draft.recalled.token_id)
        if token.preflight and is_first and not gate_is_open(draft, token):
            return
        if draft.can_create(issue.anchor):
            yield replace(issue, anchor=legacy.ref, legacy=legacy) if legacy else issue


def _legacy_secret(draft: Draft, account: Snapshot) -> Snapshot | None:
    draft.wake_at(draft.now + UNWATCHED_RECHECK)
    for listed in (account.fields.get("secrets") or ())[:_MOST_LISTED_SECRETS]:
        seen = draft.world.confirm(
            Ref(account.ref.cluster, "Secret", account.ref.namespace, listed.get("name", ""))
        )
        is_token = seen and seen.fields.get("type") == LEGACY_TYPE and seen.digest and not seen.terminating
        # The list can name another account's Secret, or one left by an earlier account of this name.
        if seen and is_token and seen.annotations.get(LEGACY_ACCOUNT_UID) == account.uid:
            return seen
    return None


def _keep_shape(draft: Draft, token: Token, secret: Snapshot, delivery: Delivery) -> Iterator[Step]:
    asked, ours = asked_metadata(token.layout), draft.metadata(secret.ref)
    metadata = {part: asked[part] | ours[part] for part in asked}
    if delivery.layout != layout_digest(token.layout):
        if _is_writable(draft, secret):
            notice = draft.write_notice(secret.ref, secret, Reason.KUBECONFIG_CHANGED)
            yield Rewrite(ref=secret.ref, seen=secret, token=token, notices=(notice,))
    elif lacks(secret, metadata):
        notice = draft.write_notice(secret.ref, secret, Reason.DRIFTED)
        yield Write(ref=secret.ref, seen=secret, body={"metadata": metadata}, notices=(notice,))


def _why_issue(
    draft: Draft, ledger: Ledger, token: Token, account: Snapshot, legacy: Snapshot | None
) -> Reason | None:
    record, secret = ledger.current, ledger.secret
    if record is None:
        if secret:
            return Reason.SECRET_DAMAGED
        return Reason.SECRET_MISSING if token.secret in draft.before.objects else Reason.REQUESTED
    seen = renewal.Seen(
        token,
        record,
        draft.memory.owner_uid,
        account.uid,
        secret,
        ledger.anchor_of(record),
        draft.now,
        legacy_id(legacy) if legacy else None,
        ledger.is_revoked(record),
        record.key_id in ledger.retired_keys,
    )
    cause = renewal.why_replace(seen)
    if cause is Reason.ANCHOR_DELETED and draft.recalled.disabled:
        return Reason.ENABLED
    return Reason.SPEC_CHANGED if cause is Reason.SECRET_MISSING and ledger.old_secrets else cause


def _is_writable(draft: Draft, secret: Snapshot | None) -> bool:
    if secret and secret.fields.get("immutable"):
        message = f"{secret.ref} was made immutable. Delete it, and tokenherd makes it again."
        draft.blocked(Reason.CONFLICT, secret.ref, message)
        return False
    return True


def _backing_off(draft: Draft, ledger: Ledger, token: Token, cause: Reason) -> bool:
    if cause not in renewal.DAMAGE or ledger.current is None:
        return False
    not_before = renewal.next_repair_at(ledger.current, draft.now)
    if draft.now >= not_before:
        return False
    message = (
        f"Something keeps deleting or changing {token.secret} or its anchors, so the next token waits until "
        f"{rfc3339(not_before)}. Find the other writer in the API server's audit log."
    )
    draft.problems.append(Problem(Reason.SECRET_DAMAGED, token.secret.key, message))
    draft.wake_at(not_before)
    return True


def _issue(draft: Draft, ledger: Ledger, token: Token, account: Snapshot, cause: Reason) -> Issue:
    current, secret = ledger.current, token.secret
    previous = current.id if current else draft.recalled.token_id
    repairs = renewal.repairs_in_a_row(current, draft.now) if current else 0
    anchor = Ref(
        account.ref.cluster, "Secret", account.ref.namespace, draft.anchor_prefix + draft.inputs.plan_id[:12]
    )
    made = {ref for ref in token.grants if (seen := draft.world.get(ref)) and draft.owns(seen)}
    issued = draft.notice(
        "token.issued",
        account.ref,
        account.uid,
        cause,
        previous_token_id=previous,
        secret=SecretName(secret.namespace, secret.name),
        grants=tuple(grant for ref, grant in token.grants.items() if ref in made),
    )
    return Issue(
        ref=secret,
        seen=ledger.secret,
        notices=(draft.write_notice(secret, ledger.secret, cause), issued),
        token=token,
        metadata=draft.metadata(secret),
        anchor=anchor,
        anchor_metadata=draft.metadata(anchor),
        account_uid=account.uid,
        owner_uid=draft.memory.owner_uid,
        previous=previous,
        requests=ledger.requests,
        now=draft.now,
        repairs=repairs + 1 if cause in renewal.DAMAGE else 0,
    )


def handled_requests(draft: Draft, ledger: Ledger) -> dict[str, str]:
    """A revocation counts only once no token that it is about is left, or may be."""
    token, current = draft.wanted.token, ledger.current
    if token is None:
        return {}
    records = (*ledger.delivered.values(), *filter(None, map(ledger.record_for, ledger.anchors.values())))
    left = {
        record.id
        for record in records
        if not record.legacy and ledger.is_revoked(record) and ledger.is_alive(record)
    }
    left.update(stranded.id for stranded in ledger.beyond_reach if stranded.expires_at)
    handled = {
        "rotate": current.requests.rotate if current else "",
        "revoke": "" if left else ledger.requests.revoke,
        "revokeToken": "" if token.revoke_token in left else token.revoke_token,
    }
    return {request: value for request, value in handled.items() if value}
