"""Keeping a live token in the Secret, and noticing when someone else has killed one."""

from collections.abc import Iterator

from msgspec.structs import replace

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.events.types import SecretName
from tokenherd.model.kinds import LEGACY_ACCOUNT_UID
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.text.times import rfc3339
from tokenherd.model.tokens import LEGACY_INVALID, LEGACY_TYPE, Delivery, legacy_id
from tokenherd.planning.context import UNWATCHED_RECHECK, Draft, lacks
from tokenherd.planning.desired import Token
from tokenherd.planning.observed import AddressRefusesTokens
from tokenherd.planning.steps import Issue, Rewrite, Step, Write
from tokenherd.planning.tokens import renewal
from tokenherd.planning.tokens.anchors import notice_surviving_tokens
from tokenherd.planning.tokens.preflight_gate import gate_is_open
from tokenherd.planning.tokens.secret import asked_metadata, layout_digest, replaces_argocds_own
from tokenherd.planning.tokens.state import Ledger

_MOST_LISTED_SECRETS = 16
_ADDRESS_RECHECK = 300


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
        if reason and draft.server_now < record.ends_at and record.id not in ended:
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
    notice_surviving_tokens(draft, ledger)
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
    legacy = _legacy_secret(draft, account.ref) if token.legacy else None
    secret, cause = ledger.secret, _why_issue(draft, ledger, token, account, legacy)
    if cause is None:
        assert secret and ledger.delivery
        if not legacy:
            draft.wake_at_server_time(renewal.renew_at(ledger.delivery.token))
        yield from _keep_shape(draft, token, secret, ledger.delivery)
    elif _is_writable(draft, secret) and not _backing_off(draft, ledger, token, cause):
        issue = _issue(draft, ledger, token, account, cause)
        is_first = cause is Reason.OWNER_REPLACED or not (ledger.current or secret or draft.recalled.token_id)
        if token.preflight and is_first and not gate_is_open(draft, token):
            return
        if draft.can_create(issue.anchor):
            yield replace(issue, anchor=legacy.ref, legacy=legacy) if legacy else issue


def _legacy_secret(draft: Draft, account: Ref) -> Snapshot | None:
    draft.wake_at(draft.now + UNWATCHED_RECHECK)
    holder = draft.world.confirm(account)  # The cache may not have its list.
    for listed in ((holder and holder.fields.get("secrets")) or [])[:_MOST_LISTED_SECRETS]:
        seen = draft.world.confirm(Ref(account.cluster, "Secret", account.namespace, listed.get("name", "")))
        is_token = seen and seen.fields.get("type") == LEGACY_TYPE and seen.digest and not seen.terminating
        # The list can name another account's Secret, or one left by an earlier account of this name.
        if not (holder and seen and is_token and seen.annotations.get(LEGACY_ACCOUNT_UID) == holder.uid):
            continue
        if not seen.labels.get(LEGACY_INVALID):
            return seen
        draft.notes.append(
            f"The API server refuses the token of {seen.ref}, which has the label {LEGACY_INVALID}."
        )
    draft.notes.append(
        f"{account} lists no working legacy token, so one that expires is minted. To use a token Secret "
        "that was made by hand, add its name to the ServiceAccount's `secrets`."
    )
    return None


def _keep_shape(draft: Draft, token: Token, secret: Snapshot, delivery: Delivery) -> Iterator[Step]:
    asked, ours = asked_metadata(token.layout), draft.metadata(secret.ref)
    metadata = {part: asked[part] | ours[part] for part in asked}
    is_outdated = delivery.layout != layout_digest(token.layout)
    if is_outdated or delivery.digest != secret.digest:
        if _is_writable(draft, secret):
            notice = draft.write_notice(
                secret.ref, secret, Reason.KUBECONFIG_CHANGED if is_outdated else Reason.DRIFTED
            )
            yield Rewrite(ref=secret.ref, seen=secret, token=token, notices=(notice,))
    elif lacks(secret, metadata):
        notice = draft.write_notice(secret.ref, secret, Reason.DRIFTED)
        yield Write(ref=secret.ref, seen=secret, body={"metadata": metadata}, notices=(notice,))


def check_address(draft: Draft, ledger: Ledger) -> None:
    """Whether the server that the Secret names is of use to its readers. No revocation waits for this."""
    token, secret, delivery = draft.wanted.token, ledger.secret, ledger.delivery
    if not (token and secret and delivery and ledger.live_token):
        return
    cluster, server = token.account.cluster, token.layout.endpoint.server
    if replaces_argocds_own(token.layout):
        draft.notes.append(
            "Warning: in Argo CD this Secret takes the place of the destination in-cluster, so every "
            f"Application for {server} gets the rights of {token.account}. To avoid that, set secret.server "
            "to another address."
        )
    # No token goes to an address that a tenant chose. To present a legacy one would make it look used.
    if server != draft.world.endpoint_of(cluster).server or token.audiences or delivery.token.legacy:
        return
    if draft.world.ask(AddressRefusesTokens(cluster, secret.ref, secret.version, delivery.audiences)):
        message = (
            f"The token is valid, but {server} answers 401 to it, as a proxy that does its own "
            "authentication would. Set secret.server and secret.caBundle to the API server's address and CA."
        )
        draft.problems.append(Problem(Reason.SERVER_REFUSES_TOKEN, cluster, message))
        draft.wake_at(draft.now + _ADDRESS_RECHECK)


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
        draft.server_now,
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
    not_before = renewal.next_repair_at(ledger.current, draft.server_now)
    if draft.server_now >= not_before:
        return False
    message = (
        f"Something keeps deleting or changing {token.secret} or its anchors, so the next token waits until "
        f"{rfc3339(not_before)}. Find the other writer in the API server's audit log."
    )
    draft.problems.append(Problem(Reason.SECRET_DAMAGED, token.secret.key, message))
    draft.wake_at_server_time(not_before)
    return True


def _issue(draft: Draft, ledger: Ledger, token: Token, account: Snapshot, cause: Reason) -> Issue:
    current, secret = ledger.current, token.secret
    previous = current.id if current else draft.recalled.token_id
    repairs = renewal.repairs_in_a_row(current, draft.server_now) if current else 0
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
        now=draft.server_now,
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
    left.update(record.id for record, _ in ledger.dying if ledger.is_revoked(record))
    left.update(stranded.id for stranded in ledger.beyond_reach if stranded.expires_at)
    handled = {
        "rotate": current.requests.rotate if current else "",
        "revoke": "" if left else ledger.requests.revoke,
        "revokeToken": "" if token.revoke_token in left else token.revoke_token,
    }
    return {request: value for request, value in handled.items() if value}
