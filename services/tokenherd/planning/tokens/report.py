"""What the events and the status say about an owner's tokens. Nothing here plans a write."""

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.text.times import rfc3339
from tokenherd.planning.audit.events import report
from tokenherd.planning.context import PlanContext
from tokenherd.planning.desired import ValidityPeriod
from tokenherd.planning.lookups import AddressRefusesTokens
from tokenherd.planning.tokens.renewal import due_at
from tokenherd.planning.tokens.secret import replaces_argocds_own
from tokenherd.planning.tokens.state import TokenState

MOST_REMEMBERED = 200
_ADDRESS_RECHECK = 300


def report_dead_tokens(context: PlanContext, tokens: TokenState) -> None:
    ended = set(context.state.ended) & {*tokens.delivered, *context.state.account_uids.values()}
    token = context.desired.token
    # Then the deaths were ours, even if the journal that said so is lost.
    was_disabled = context.from_status.disabled or (token is not None and token.is_off)
    for record in tokens.delivered.values():
        reason = tokens.killed_by(record)
        if (
            reason is Reason.ANCHOR_DELETED
            and not record.legacy
            and (was_disabled or tokens.is_revoked(record))
        ):
            continue
        if reason and context.server_now < record.ends_at and record.id not in ended:
            ended.add(record.id)
            report(
                context,
                "token.invalidated",
                record.account,
                record.account_uid,
                reason,
                record.id,
                token_id=record.id,
            )
    _report_surviving_tokens(context, tokens)
    context.state.ended = frozenset(ended)
    context.state.tokens = {
        key: record for key, record in tokens.delivered.items() if tokens.is_alive(record)
    }


def _report_surviving_tokens(context: PlanContext, tokens: TokenState) -> None:
    for record, until in tokens.dying:
        context.requeue_at_server_time(until)
        context.notes.append(
            f"The token {record.id} works until {rfc3339(until)}, since a finalizer holds its anchor. "
            f"To end it now, remove the finalizers of {record.anchor_ref}."
        )
    killed = context.before.killed | {
        record.id: int(record.ends_at)
        for record in context.before.tokens.values()
        if not record.legacy and tokens.killed_by(record) in (Reason.ANCHOR_DELETED, Reason.ACCOUNT_DELETED)
    }
    unexpired = [(token_id, ends_at) for token_id, ends_at in killed.items() if context.server_now < ends_at]
    context.state.killed = dict(unexpired[-MOST_REMEMBERED:])
    # Only the journal knows of the death, and it may not cause a deletion. So this is for people to do.
    for record in tokens.delivered.values():
        if record.id in killed and record.anchor_ref in tokens.anchors and tokens.is_alive(record):
            owner = context.inputs.owner
            message = (
                f"The token {record.id} was dead and works again, as after a restore of etcd. Kill it with "
                f"`tokenherd revoke {owner.name} -n {owner.namespace} --token-id {record.id}`."
            )
            context.problems.append(Problem(Reason.TOKEN_REVIVED, record.id, message))


def report_overdue(context: PlanContext, tokens: TokenState | None) -> ValidityPeriod | None:
    """Renewal comes earlier in a reconcile, so a token that is still due by now could not be renewed."""
    period = _validity_period(context, tokens)
    if period is None or context.inputs.began + context.clock_offset() < period.renew_at:
        context.state.overdue = ""
        if period:
            context.requeue_at_server_time(period.renew_at)
        return None
    if context.server_now < period.ends_at:
        context.requeue_at_server_time(period.ends_at)
        if context.before.overdue != period.token_id:
            report(
                context,
                "token.expiring",
                period.account,
                period.account_uid,
                Reason.RENEWAL_OVERDUE,
                period.token_id,
                token_id=period.token_id,
                expires_at=rfc3339(period.ends_at),
            )
    context.state.overdue = period.token_id
    return period


def _validity_period(context: PlanContext, tokens: TokenState | None) -> ValidityPeriod | None:
    if tokens is None:
        return context.from_status.period  # Its cluster cannot be read, so the status is all that is known.
    record, token = tokens.current, context.desired.token
    if record is None or record.legacy or token is None or token.is_off:
        return None
    if context.server_now < record.ends_at and not tokens.is_alive(record):
        return None
    due = due_at(record, token)
    return ValidityPeriod(record.id, record.account, record.account_uid, due, record.ends_at) if due else None


def check_address(context: PlanContext, tokens: TokenState) -> None:
    """Whether the server that the Secret names is of use to its readers. No revocation waits for this."""
    token, secret, delivery = context.desired.token, tokens.secret, tokens.delivery
    if not (token and secret and delivery and tokens.live_token):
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
    refuses = AddressRefusesTokens(cluster, secret.ref, secret.version, delivery.audiences)
    if context.observed.assume(refuses, False):
        message = (
            f"The token is valid, but {server} answers 401 to it, as a proxy that does its own "
            "authentication would. Set secret.server and secret.caBundle to the API server's address and CA."
        )
        context.problems.append(Problem(Reason.SERVER_REFUSES_TOKEN, cluster, message))
        context.requeue_at(context.now + _ADDRESS_RECHECK)


def handled_requests(context: PlanContext, tokens: TokenState) -> dict[str, str]:
    """A revocation counts only once no token that it is about is left, or may be."""
    token, current = context.desired.token, tokens.current
    if token is None:
        return {}
    records = (
        *tokens.delivered.values(),
        *filter(None, map(tokens.record_for, tokens.anchors.values())),
    )
    left = {
        record.id
        for record in records
        if not record.legacy and tokens.is_revoked(record) and tokens.is_alive(record)
    }
    left.update(record.id for record, _ in tokens.dying if tokens.is_revoked(record))
    left.update(known.id for known in tokens.known_only_from_status if known.expires_at)
    handled = {
        "rotate": current.requests.rotate if current else "",
        "revoke": "" if left else tokens.requests.revoke,
        "revokeToken": "" if token.revoke_token in left else token.revoke_token,
    }
    return {request: value for request, value in handled.items() if value}
