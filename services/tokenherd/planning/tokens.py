"""Keeping a live token in the Secret, and noticing when someone else has killed one."""

from collections.abc import Iterator

from tokenherd.model.events import SecretName
from tokenherd.model.reasons import Problem, Reason
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot
from tokenherd.model.times import rfc3339
from tokenherd.planning import renewal
from tokenherd.planning.draft import Draft, lacks
from tokenherd.planning.layout import layout_digest
from tokenherd.planning.ledger import Ledger
from tokenherd.planning.steps import Issue, Rewrite, Step, Write
from tokenherd.planning.wanted import Token


def notice_dead_tokens(draft: Draft, ledger: Ledger) -> None:
    ended = {token_id for token_id in draft.before.ended if token_id in ledger.delivered}
    for record in ledger.delivered.values():
        reason = ledger.killed_by(record)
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
    if ledger.squatter:
        draft.conflict(ledger.squatter, "Delete it, or set secret.name to another name.")
        return
    account = draft.world.get(token.account)
    if account is None or account.terminating:
        return  # The account's own phase has said why.
    secret, cause = ledger.secret, _why_issue(draft, ledger, token, account)
    if cause is None:
        assert secret and ledger.delivery
        draft.wake_at(renewal.renew_at(ledger.delivery.token))
        if lacks(secret, metadata := draft.metadata(secret.ref)):
            notice = draft.write_notice(secret.ref, secret, Reason.DRIFTED)
            yield Write(ref=secret.ref, seen=secret, body={"metadata": metadata}, notices=(notice,))
        elif ledger.delivery.layout != layout_digest(token.layout) and _is_writable(draft, secret):
            notice = draft.write_notice(secret.ref, secret, Reason.KUBECONFIG_CHANGED)
            yield Rewrite(ref=secret.ref, seen=secret, token=token, notices=(notice,))
    elif _is_writable(draft, secret) and not _backing_off(draft, ledger, token, cause):
        issue = _issue(draft, ledger, token, account, cause)
        if draft.can_create(issue.anchor):
            yield issue


def _why_issue(draft: Draft, ledger: Ledger, token: Token, account: Snapshot) -> Reason | None:
    record, secret = ledger.current, ledger.secret
    if record is None:
        if secret:
            return Reason.SECRET_DAMAGED
        return Reason.SECRET_MISSING if token.secret in draft.before.objects else Reason.REQUESTED
    seen = renewal.Seen(
        token, record, draft.memory.owner_uid, account.uid, secret, ledger.anchor_of(record), draft.now
    )
    cause = renewal.why_replace(seen)
    return Reason.SPEC_CHANGED if cause is Reason.SECRET_MISSING and ledger.old_secrets else cause


def _is_writable(draft: Draft, secret: Snapshot | None) -> bool:
    if secret and secret.fields.get("immutable"):
        message = f"{secret.ref} was made immutable. Delete it, and tokenherd makes it again."
        draft.blocked(Reason.CONFLICT, secret.ref, message)
        return False
    return True


def _backing_off(draft: Draft, ledger: Ledger, token: Token, cause: Reason) -> bool:
    if cause not in renewal.SECRET_FAULTS or ledger.current is None:
        return False
    not_before = renewal.next_repair_at(ledger.current, draft.now)
    if draft.now >= not_before:
        return False
    message = (
        f"Something keeps deleting or changing {token.secret}, so the next token waits until "
        f"{rfc3339(not_before)}. Find the other writer in the Secret's managedFields or the API audit log."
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
        repairs=repairs + 1 if cause in renewal.SECRET_FAULTS else 0,
    )
