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
from tokenherd.planning.context import UNWATCHED_RECHECK, PlanContext, lacks
from tokenherd.planning.desired import Token
from tokenherd.planning.observed import AddressRefusesTokens
from tokenherd.planning.steps import Issue, Rewrite, Step, Write
from tokenherd.planning.tokens import renewal
from tokenherd.planning.tokens.anchors import report_surviving_tokens
from tokenherd.planning.tokens.preflight_gate import gate_is_open
from tokenherd.planning.tokens.secret import asked_metadata, replaces_argocds_own, template_digest
from tokenherd.planning.tokens.state import TokenState

_MOST_LISTED_SECRETS = 16
_ADDRESS_RECHECK = 300


def report_dead_tokens(context: PlanContext, token_state: TokenState) -> None:
    ended = set(context.state.ended) & {*token_state.delivered, *context.state.account_uids.values()}
    token = context.desired.token
    # Then the deaths were ours, even if the journal that said so is lost.
    was_disabled = context.from_status.disabled or (token is not None and token.disabled)
    for record in token_state.delivered.values():
        reason = token_state.killed_by(record)
        if (
            reason is Reason.ANCHOR_DELETED
            and not record.legacy
            and (was_disabled or token_state.is_revoked(record))
        ):
            continue
        if reason and context.server_now < record.ends_at and record.id not in ended:
            ended.add(record.id)
            context.observed_events.append(
                context.event(
                    "token.invalidated",
                    record.account,
                    record.account_uid,
                    reason,
                    record.id,
                    token_id=record.id,
                )
            )
    report_surviving_tokens(context, token_state)
    context.state.ended = frozenset(ended)
    context.state.tokens = {
        key: record for key, record in token_state.delivered.items() if token_state.is_alive(record)
    }


def ensure_token(context: PlanContext, token_state: TokenState) -> Iterator[Step]:
    token = context.desired.token
    if token is None:
        return
    if token.disabled:
        still = (
            " Its legacy token cannot be revoked: delete that Secret."
            if token_state.live_token and token_state.live_token.legacy
            else ""
        )
        message = f"It is disabled, so it gets no token. Set spec.disabled to false.{still}"
        context.problems.insert(0, Problem(Reason.DISABLED, token.secret.key, message))
        return
    if token_state.conflicting:
        context.conflict(token_state.conflicting, "Delete it, or set secret.name to another name.")
        return
    account = context.observed.get(token.account)
    if account is None or account.terminating:
        return  # The account's own phase has said why.
    legacy = _legacy_secret(context, account.ref) if token.legacy else None
    secret, cause = token_state.secret, _why_issue(context, token_state, token, account, legacy)
    if cause is None:
        assert secret and token_state.delivery
        if not legacy:
            context.requeue_at_server_time(renewal.renew_at(token_state.delivery.token))
        yield from _keep_shape(context, token, secret, token_state.delivery)
    elif _is_writable(context, secret) and not _backing_off(context, token_state, token, cause):
        issue = _issue(context, token_state, token, account, cause)
        is_first = cause is Reason.OWNER_REPLACED or not (
            token_state.current or secret or context.from_status.token_id
        )
        if token.preflight and is_first and not gate_is_open(context, token):
            return
        if context.can_create(issue.anchor):
            yield replace(issue, anchor=legacy.ref, legacy=legacy) if legacy else issue


def _legacy_secret(context: PlanContext, account: Ref) -> Snapshot | None:
    context.requeue_at(context.now + UNWATCHED_RECHECK)
    holder = context.observed.get_live(account)  # The cache may not have its list.
    for listed in ((holder and holder.fields.get("secrets")) or [])[:_MOST_LISTED_SECRETS]:
        seen = context.observed.get_live(
            Ref(account.cluster, "Secret", account.namespace, listed.get("name", ""))
        )
        is_token = seen and seen.fields.get("type") == LEGACY_TYPE and seen.digest and not seen.terminating
        # The list can name another account's Secret, or one left by an earlier account of this name.
        if not (holder and seen and is_token and seen.annotations.get(LEGACY_ACCOUNT_UID) == holder.uid):
            continue
        if not seen.labels.get(LEGACY_INVALID):
            return seen
        context.notes.append(
            f"The API server refuses the token of {seen.ref}, which has the label {LEGACY_INVALID}."
        )
    context.notes.append(
        f"{account} lists no working legacy token, so one that expires is minted. To use a token Secret "
        "that was made by hand, add its name to the ServiceAccount's `secrets`."
    )
    return None


def _keep_shape(context: PlanContext, token: Token, secret: Snapshot, delivery: Delivery) -> Iterator[Step]:
    asked, ours = asked_metadata(token.template), context.metadata(secret.ref)
    metadata = {part: asked[part] | ours[part] for part in asked}
    is_outdated = delivery.layout != template_digest(token.template)
    if is_outdated or delivery.digest != secret.digest:
        if _is_writable(context, secret):
            event = context.write_event(
                secret.ref, secret, Reason.KUBECONFIG_CHANGED if is_outdated else Reason.DRIFTED
            )
            yield Rewrite(ref=secret.ref, seen=secret, token=token, events=(event,))
    elif lacks(secret, metadata):
        event = context.write_event(secret.ref, secret, Reason.DRIFTED)
        yield Write(ref=secret.ref, seen=secret, body={"metadata": metadata}, events=(event,))


def check_address(context: PlanContext, token_state: TokenState) -> None:
    """Whether the server that the Secret names is of use to its readers. No revocation waits for this."""
    token, secret, delivery = context.desired.token, token_state.secret, token_state.delivery
    if not (token and secret and delivery and token_state.live_token):
        return
    cluster, server = token.account.cluster, token.template.endpoint.server
    if replaces_argocds_own(token.template):
        context.notes.append(
            "Warning: in Argo CD this Secret takes the place of the destination in-cluster, so every "
            f"Application for {server} gets the rights of {token.account}. To avoid that, set secret.server "
            "to another address."
        )
    # No token goes to an address that a tenant chose. To present a legacy one would make it look used.
    if server != context.observed.endpoint_of(cluster).server or token.audiences or delivery.token.legacy:
        return
    if context.observed.look_up(
        AddressRefusesTokens(cluster, secret.ref, secret.version, delivery.audiences)
    ):
        message = (
            f"The token is valid, but {server} answers 401 to it, as a proxy that does its own "
            "authentication would. Set secret.server and secret.caBundle to the API server's address and CA."
        )
        context.problems.append(Problem(Reason.SERVER_REFUSES_TOKEN, cluster, message))
        context.requeue_at(context.now + _ADDRESS_RECHECK)


def _why_issue(
    context: PlanContext, token_state: TokenState, token: Token, account: Snapshot, legacy: Snapshot | None
) -> Reason | None:
    record, secret = token_state.current, token_state.secret
    if record is None:
        if secret:
            return Reason.SECRET_DAMAGED
        return Reason.SECRET_MISSING if token.secret in context.before.objects else Reason.REQUESTED
    seen = renewal.Seen(
        token,
        record,
        context.state.owner_uid,
        account.uid,
        secret,
        token_state.anchor_of(record),
        context.server_now,
        legacy_id(legacy) if legacy else None,
        token_state.is_revoked(record),
        record.key_id in token_state.retired_keys,
    )
    cause = renewal.why_replace(seen)
    if cause is Reason.ANCHOR_DELETED and context.from_status.disabled:
        return Reason.ENABLED
    return Reason.SPEC_CHANGED if cause is Reason.SECRET_MISSING and token_state.old_secrets else cause


def _is_writable(context: PlanContext, secret: Snapshot | None) -> bool:
    if secret and secret.fields.get("immutable"):
        message = f"{secret.ref} was made immutable. Delete it, and tokenherd makes it again."
        context.blocked(Reason.CONFLICT, secret.ref, message)
        return False
    return True


def _backing_off(context: PlanContext, token_state: TokenState, token: Token, cause: Reason) -> bool:
    if cause not in renewal.DAMAGE or token_state.current is None:
        return False
    not_before = renewal.next_repair_at(token_state.current, context.server_now)
    if context.server_now >= not_before:
        return False
    message = (
        f"Something keeps deleting or changing {token.secret} or its anchors, so the next token waits until "
        f"{rfc3339(not_before)}. Find the other writer in the API server's audit log."
    )
    context.problems.append(Problem(Reason.SECRET_DAMAGED, token.secret.key, message))
    context.requeue_at_server_time(not_before)
    return True


def _issue(
    context: PlanContext, token_state: TokenState, token: Token, account: Snapshot, cause: Reason
) -> Issue:
    current, secret = token_state.current, token.secret
    previous = current.id if current else context.from_status.token_id
    repairs = renewal.repairs_in_a_row(current, context.server_now) if current else 0
    anchor = Ref(
        account.ref.cluster,
        "Secret",
        account.ref.namespace,
        context.anchor_prefix + context.inputs.plan_id[:12],
    )
    made = {ref for ref in token.grants if (seen := context.observed.get(ref)) and context.owns(seen)}
    issued = context.event(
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
        seen=token_state.secret,
        events=(context.write_event(secret, token_state.secret, cause), issued),
        token=token,
        metadata=context.metadata(secret),
        anchor=anchor,
        anchor_metadata=context.metadata(anchor),
        account_uid=account.uid,
        owner_uid=context.state.owner_uid,
        previous=previous,
        requests=token_state.requests,
        now=context.server_now,
        repairs=repairs + 1 if cause in renewal.DAMAGE else 0,
    )


def handled_requests(context: PlanContext, token_state: TokenState) -> dict[str, str]:
    """A revocation counts only once no token that it is about is left, or may be."""
    token, current = context.desired.token, token_state.current
    if token is None:
        return {}
    records = (
        *token_state.delivered.values(),
        *filter(None, map(token_state.record_for, token_state.anchors.values())),
    )
    left = {
        record.id
        for record in records
        if not record.legacy and token_state.is_revoked(record) and token_state.is_alive(record)
    }
    left.update(record.id for record, _ in token_state.dying if token_state.is_revoked(record))
    left.update(
        on_unreachable_clusters.id
        for on_unreachable_clusters in token_state.known_only_from_status
        if on_unreachable_clusters.expires_at
    )
    handled = {
        "rotate": current.requests.rotate if current else "",
        "revoke": "" if left else token_state.requests.revoke,
        "revokeToken": "" if token.revoke_token in left else token.revoke_token,
    }
    return {request: value for request, value in handled.items() if value}
