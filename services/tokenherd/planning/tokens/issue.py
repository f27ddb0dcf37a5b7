"""Keeping a live token in the owner's Secret."""

from collections.abc import Iterator

from msgspec.structs import replace

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.events.types import SecretName
from tokenherd.model.kinds import LEGACY_ACCOUNT_UID
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.text.times import rfc3339
from tokenherd.model.tokens import LEGACY_INVALID, LEGACY_TYPE, Delivery, legacy_id
from tokenherd.planning.audit.events import new_event, why_write, write_event
from tokenherd.planning.context import UNWATCHED_RECHECK, PlanContext
from tokenherd.planning.desired import Token
from tokenherd.planning.objects.metadata import lacks, metadata_for
from tokenherd.planning.objects.writes import can_create, report_conflict, write
from tokenherd.planning.rate_limits import rewrite_must_wait
from tokenherd.planning.steps import Issue, Rewrite, Step
from tokenherd.planning.tokens import renewal
from tokenherd.planning.tokens.adoption import has_tokens_to_replace, may_adopt
from tokenherd.planning.tokens.preflight_gate import gate_is_open
from tokenherd.planning.tokens.secret import asked_metadata, template_digest
from tokenherd.planning.tokens.state import TokenState

_MOST_LISTED_SECRETS = 16


def ensure_token(context: PlanContext, tokens: TokenState) -> Iterator[Step]:
    token = context.desired.token
    if token is None:
        return
    if token.disabled:
        still = (
            " Its legacy token cannot be revoked: delete that Secret."
            if tokens.live_token and tokens.live_token.legacy
            else ""
        )
        message = f"It is disabled, so it gets no token. Set spec.disabled to false.{still}"
        context.problems.insert(0, Problem(Reason.DISABLED, token.secret.key, message))
        return
    last = tokens.current
    if token.expired or (last and context.server_now >= last.ends_at and not renewal.due_at(last, token)):
        return  # The last token expires some seconds before the end, and another would outlive that.
    if tokens.conflicting:
        _report_conflict(context, token, tokens.conflicting)
        return
    if token.template.adopt and not may_adopt(context, token):
        return
    if tokens.secret and not token.template.adopt:
        _check_type(context, token, tokens.secret)
    account = context.observed.get(token.account)
    if account is None or account.terminating:
        return  # The account's own phase has said why.
    legacy = _legacy_secret(context, account.ref) if token.legacy else None
    secret, cause = tokens.secret, _why_issue(context, tokens, token, account, legacy)
    if cause is None:
        assert secret and tokens.delivery
        if not legacy and (due := renewal.due_at(tokens.delivery.token, token)):
            context.requeue_at_server_time(due)
        yield from _update_secret(context, token, secret, tokens.delivery)
    elif _is_writable(context, token, secret or tokens.to_adopt) and not _backing_off(
        context, tokens, token, cause
    ):
        issue = _issue(context, tokens, token, account, cause, legacy)
        is_first = cause is Reason.OWNER_REPLACED or not (
            tokens.current or secret or context.from_status.token_id
        )
        if token.preflight and is_first and not gate_is_open(context, token):
            return
        if can_create(context, issue.anchor):
            yield replace(issue, anchor=legacy.ref, legacy=legacy) if legacy else issue


def _report_conflict(context: PlanContext, token: Token, secret: Snapshot) -> None:
    adopted = context.observed.installation.has_adopted(secret)
    if adopted == token.template.adopt or not context.ownership.owns(secret):
        return report_conflict(context, secret, "Delete it, or set secret.name to another name.")
    fact, value = ("was adopted", "true") if adopted else ("was made by tokenherd", "false")
    message = f"{secret.ref} {fact}. Set secret.adopt to {value} again, or secret.name to another name."
    return context.blocked(Reason.CONFLICT, secret.ref, message)


def _check_type(context: PlanContext, token: Token, secret: Snapshot) -> None:
    """Its readers act on a deletion, so that is for people to do. Renewals go on until then."""
    if (found := secret.fields.get("type")) != token.template.type:
        message = (
            f"{secret.ref} is of the type {found}, which cannot be changed. "
            f"Delete it, and tokenherd makes it again as {token.template.type}."
        )
        context.problems.append(Problem(Reason.CONFLICT, secret.ref.key, message))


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


def _update_secret(
    context: PlanContext, token: Token, secret: Snapshot, delivery: Delivery
) -> Iterator[Step]:
    asked, ours = asked_metadata(token.template), metadata_for(context, secret.ref)
    metadata = {part: asked[part] | ours[part] for part in asked}
    is_outdated = delivery.layout != template_digest(token.template)
    if is_outdated or delivery.digest != secret.digest:
        has_same_spec = why_write(context, secret.ref, secret) is Reason.DRIFTED
        if has_same_spec and delivery.digest == secret.digest and rewrite_must_wait(context):
            return
        if _is_writable(context, token, secret):
            event = write_event(
                context, secret.ref, secret, Reason.KUBECONFIG_CHANGED if is_outdated else Reason.DRIFTED
            )
            yield Rewrite(ref=secret.ref, seen=secret, token=token, events=(event,))
    elif lacks(secret, metadata):
        was_asked = why_write(context, secret.ref, secret) is Reason.SPEC_CHANGED
        reason = Reason.SPEC_CHANGED if was_asked else Reason.DRIFTED
        yield write(context, secret.ref, secret, {"metadata": metadata}, reason)


def _why_issue(
    context: PlanContext, tokens: TokenState, token: Token, account: Snapshot, legacy: Snapshot | None
) -> Reason | None:
    record, secret = tokens.current, tokens.secret
    if record is None:
        if tokens.to_adopt:
            return Reason.ADOPTED
        if secret:
            return Reason.SECRET_DAMAGED
        return Reason.SECRET_MISSING if token.secret in context.before.objects else Reason.REQUESTED
    seen = renewal.Seen(
        token,
        record,
        context.state.owner_uid,
        account.uid,
        secret,
        tokens.anchor_of(record),
        context.server_now,
        legacy_id(legacy) if legacy else None,
        tokens.is_revoked(record),
        record.key_id in tokens.retired_keys,
    )
    cause = renewal.why_replace(seen)
    if cause is Reason.ANCHOR_DELETED and context.from_status.disabled:
        return Reason.ENABLED
    if cause is Reason.SECRET_MISSING and tokens.old_secrets:
        return Reason.SPEC_CHANGED
    return Reason.SECRET_DAMAGED if cause is Reason.SECRET_MISSING and tokens.to_adopt else cause


def _is_writable(context: PlanContext, token: Token, secret: Snapshot | None) -> bool:
    if secret and secret.fields.get("immutable"):
        message = f"{secret.ref} was made immutable. Delete it, and tokenherd makes it again."
        context.blocked(Reason.CONFLICT, secret.ref, message)
        return False
    return not (secret and token.template.adopt) or has_tokens_to_replace(context, token, secret)


def _backing_off(context: PlanContext, tokens: TokenState, token: Token, cause: Reason) -> bool:
    if cause not in renewal.DAMAGE or tokens.current is None:
        return False
    not_before = renewal.next_repair_at(tokens.current, context.server_now)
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
    context: PlanContext,
    tokens: TokenState,
    token: Token,
    account: Snapshot,
    cause: Reason,
    legacy: Snapshot | None,
) -> Issue:
    current, secret, seen = tokens.current, token.secret, tokens.secret or tokens.to_adopt
    previous = current.id if current else context.from_status.token_id
    repairs = renewal.repairs_in_a_row(current, context.server_now) if current else 0
    anchor = Ref(
        account.ref.cluster,
        "Secret",
        account.ref.namespace,
        context.ownership.anchor_prefix + context.inputs.plan_id[:12],
    )
    made = {
        ref for ref in token.grants if (bound := context.observed.get(ref)) and context.ownership.owns(bound)
    }
    issued = new_event(
        context,
        "token.issued",
        account.ref,
        account.uid,
        cause,
        previous_token_id=previous,
        secret=SecretName(secret.namespace, secret.name),
        legacy_secret=legacy.ref.name if legacy else None,
        grants=tuple(grant for ref, grant in token.grants.items() if ref in made),
    )
    # Unlike the usual renewal, this reason counts against the namespace's limit on events.
    is_early = cause is Reason.RENEWAL_DUE and renewal.is_early(current, token, context.server_now)
    return Issue(
        ref=secret,
        seen=seen,
        events=(write_event(context, secret, seen, Reason.RENEWED_EARLY if is_early else cause), issued),
        token=token,
        metadata=metadata_for(context, secret),
        anchor=anchor,
        anchor_metadata=metadata_for(context, anchor),
        account_uid=account.uid,
        owner_uid=context.state.owner_uid,
        previous=previous,
        requests=tokens.requests,
        now=context.server_now,
        repairs=repairs + 1 if cause in renewal.DAMAGE else 0,
    )
