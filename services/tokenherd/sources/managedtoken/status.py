"""A ManagedToken's status: writing it, and reading back what it remembers."""

from datetime import datetime

import msgspec

from tokenherd.model.api.managedtoken import LiveToken, Status
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.events.types import instant_of
from tokenherd.model.kinds import ACCOUNT, REVOKE, REVOKE_TOKEN, ROTATE
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.names import fit
from tokenherd.model.text.phrases import some_of
from tokenherd.model.text.times import rfc3339
from tokenherd.planning.desired import ClaimedToken, Outcome, StatusState, Token, ValidityPeriod
from tokenherd.planning.lookups import PreflightResult
from tokenherd.planning.rate_limits import is_throttling
from tokenherd.planning.status import (
    UNSEEN,
    State,
    StatusSummary,
    as_message,
    conditions_of,
    status_of,
    with_condition,
)
from tokenherd.planning.tokens.preflight_gate import explained
from tokenherd.planning.tokens.renewal import due_at

_HANDLED_AS = {ROTATE: "rotate", REVOKE: "revoke", REVOKE_TOKEN: "revokeToken"}
_OFF = {Reason.DISABLED.value: State.DISABLED, Reason.EXPIRED.value: State.ENDED}
_LONGEST_REQUEST = 128
_RENEWAL_SECONDS = 30  # That a renewal may take before it counts as late.


def state_from_status(owner: Snapshot, account: Ref) -> StatusState:
    status = status_of(owner)
    uid, token_id = status.get("serviceAccountUID", ""), status.get("tokenID")
    same_account = bool(uid) and status.get("serviceAccount") == _account_name(account)
    times = [
        datetime.fromisoformat(status[key]).timestamp() for key in ("renewAt", "expiresAt") if key in status
    ]
    conditions = {found.get("type"): found for found in conditions_of(owner)}
    ready, grants = conditions.get("Ready", {}), conditions.get("GrantsEffective", {})
    since = grants.get("status") != "True" and grants.get("lastTransitionTime")
    return StatusState(
        account_uids={account: uid} if same_account else {},
        token_id=token_id,
        live_tokens=msgspec.convert(status.get("liveTokens") or (), tuple[LiveToken, ...]),
        period=ValidityPeriod(token_id, account, uid, *times)
        if same_account and token_id and len(times) == 2
        else None,
        disabled=ready.get("reason") in _OFF,
        expired=ready.get("reason") == Reason.EXPIRED,
        # A namespace can stop matching with no change to the owner.
        settled=(ready.get("status"), ready.get("observedGeneration")) == ("True", owner.generation)
        and not any("namespaceSelector" in item for item in _spec_of(owner).get("bindings") or ()),
        restarted_for=status.get("restartedFor"),
        verdict=(status.get("preflight") or {}).get("digest", ""),
        ineffective_since=instant_of(since).timestamp() if since else None,
        handled=tuple(
            key for key in _HANDLED_AS if key in owner.annotations and not _is_unhandled(owner, key)
        ),
    )


def summary_of(owner: Snapshot, now: float) -> StatusSummary:
    """By the clock too, since a status stays as it is when tokenherd is down."""
    status = msgspec.convert(status_of(owner), Status)
    renews, expires = (
        text and datetime.fromisoformat(text).timestamp() for text in (status.renew_at, status.expires_at)
    )
    ready = status.ready
    conditions = {found.type: found for found in status.conditions}
    overdue, grants, throttled = map(conditions.get, ("RenewalOverdue", "GrantsEffective", "Throttled"))
    overdue_reason = overdue and overdue.reason
    reason, message = (ready.reason, ready.message) if ready and ready.status != "True" else ("", "")
    request = "" if reason == Reason.EXPIRED and not status.live_tokens else _unhandled_request(owner)
    end = _spec_of(owner).get("expiresAt")
    if end and not reason and now >= instant_of(end).timestamp():
        state, message = (
            State.PENDING,
            f"Its access ended at {end}, but its grants remain. Is tokenherd running?",
        )
    elif overdue_reason == "Expired" or (expires and now >= expires and not (end and not renews)):
        state, message = State.EXPIRED, message or "Its token was not renewed. Is tokenherd running?"
    elif ready is None or status.observed_generation != owner.generation:
        state, reason, message = State.PENDING, "", UNSEEN.message
    elif reason and reason not in _OFF:
        state, message = State.FAILING, f"{message} {request}".strip()
    elif reason and status.live_tokens:
        state, message = State.FAILING, f"Still alive: {some_of(status.live_token_ids, 3)}. {message}"
    elif throttled:
        state, reason, message = State.FAILING, throttled.reason, f"{request} {throttled.message}".strip()
    elif request:
        legacy = status.token_id and not expires
        why = "A legacy token cannot be rotated or revoked." if legacy else "Is tokenherd running?"
        # Ready's own message says so if it is a finalizer that the request waits for.
        why = ready.message if "finalizer" in ready.message else why
        state, reason, message = State.PENDING, "", f"{request} {why}"
    elif reason:
        state = _OFF[reason]
    elif overdue_reason or (renews and now > renews + _RENEWAL_SECONDS):
        state, message = (
            State.OVERDUE,
            ready.message if overdue_reason else "Its renewal is late. Is tokenherd running?",
        )
    elif past := conditions.get("LimitExceeded"):
        state, reason, message = State.DEGRADED, past.reason, past.message
    elif grants and grants.status != "True":
        # That tokenherd may not check is no fault of the owner's.
        state = State.DEGRADED if grants.status == "False" else State.READY
        reason, message = grants.reason, grants.message
    else:
        state = State.READY
    anchor = next((each.anchor_ref for each in status.live_tokens if each.id == status.token_id), None)
    return StatusSummary(
        state,
        reason,
        message,
        status.token_id,
        expires or None,
        status.service_account,
        status.secret_name,
        anchor.name if anchor else None,
    )


def request_on(owner: Snapshot, annotation: str) -> str:
    """As it is recorded once it has been handled."""
    return fit(owner.annotations.get(annotation, ""), limit=_LONGEST_REQUEST)


def awaits_revocation(owner: Snapshot) -> bool:
    disabling = _is_disabled(owner) and "tokenID" in status_of(owner)
    return disabling or _is_unhandled(owner, REVOKE) or _is_unhandled(owner, REVOKE_TOKEN)


def _spec_of(owner: Snapshot) -> Json:
    return owner.fields.get("spec") or {}


def _is_disabled(owner: Snapshot) -> bool:
    return bool(_spec_of(owner).get("disabled"))


def _is_unhandled(owner: Snapshot, annotation: str) -> bool:
    handled = status_of(owner).get("handled") or {}
    return request_on(owner, annotation) not in ("", handled.get(_HANDLED_AS[annotation]))


def _unhandled_request(owner: Snapshot) -> str:
    """A request is an annotation, which moves no generation."""
    if awaits_revocation(owner):
        return "A revocation is not carried out yet, so the token may still work."
    if _is_unhandled(owner, ROTATE) and not _is_disabled(owner):
        return "A rotation is not carried out yet."
    return ""


def status_patch(owner: Snapshot, outcome: Outcome) -> Json | None:
    token = outcome.desired.token if outcome.desired else None
    fields: Json = {"observedGeneration": owner.generation}
    changed: dict[str, Json | None] = {"Ready": _ready(outcome), "RenewalOverdue": _overdue(outcome)}
    changed["Throttled"] = _throttled(outcome)
    fields["author"] = author_field(owner, outcome)
    if outcome.accepted:
        fields["acceptedSpec"] = outcome.accepted
    if outcome.desired:
        fields |= _token_fields(token, outcome)
        fields["deletionPolicy"] = "Orphan" if outcome.desired.orphan else None
        if outcome.rewrite_waits:
            del fields["server"]
        changed["GrantsEffective"] = _grants(outcome.grant_faults) if token and not token.expired else None
        changed["LimitExceeded"] = _past_limits(outcome)
        if not (token and token.preflight):
            fields["preflight"] = changed["PreflightPassed"] = None
        elif outcome.preflight_result:
            fields["preflight"] = _verdict(outcome.preflight_result)
            changed["PreflightPassed"] = _preflight(outcome.preflight_result, token)
    conditions = [found for found in conditions_of(owner) if changed.get(found["type"], found)]
    for kind, condition in changed.items():
        if condition:
            whole = {"type": kind, **condition, "observedGeneration": owner.generation}
            conditions = with_condition(conditions, whole, outcome.now)
    fields["conditions"] = conditions
    return as_patch(status_of(owner), fields)


def claimed_token(owner: Snapshot) -> ClaimedToken | None:
    status = msgspec.convert(status_of(owner), Status)
    anchor = next((each.anchor_ref for each in status.live_tokens if each.id == status.token_id), None)
    if not (anchor and status.ready and status.ready.status == "True"):
        return None
    account = account_in_status(status.service_account or "")
    return ClaimedToken(account, status.service_account_uid or "", anchor)


def not_ready_patch(owner: Snapshot, problem: Problem, now: float) -> Json:
    ready = {"type": "Ready", **_condition(False, problem.reason.value, problem.message)}
    ready["observedGeneration"] = owner.generation
    return {"conditions": with_condition(conditions_of(owner), ready, now)}


def author_field(owner: Snapshot, outcome: Outcome) -> Json | None:
    author = outcome.author and msgspec.json.decode(msgspec.json.encode(outcome.author))
    return author | {"generation": owner.generation} if author else None


def as_patch(before: Json, fields: Json) -> Json | None:
    """None if the status has these fields already."""
    if all(before.get(name) == value for name, value in fields.items()):
        return None
    # A merge patch takes a key out of a map only with null.
    return fields | {
        name: dict.fromkeys(before.get(name) or ()) | value
        for name, value in fields.items()
        if isinstance(value, dict)
    }


def account_in_status(text: str) -> Ref:
    """From a ManagedToken's `status.serviceAccount`, which is [CLUSTER:]NAMESPACE/NAME."""
    cluster, _, where = text.rpartition(":")
    namespace, _, name = where.partition("/")
    return Ref(cluster or LOCAL, ACCOUNT.name, namespace, name)


def _account_name(account: Ref) -> str:
    return account.short if account.cluster == LOCAL else f"{account.cluster}:{account.short}"


def _ready(outcome: Outcome) -> Json:
    notes = [*outcome.notes, *([_lateness(outcome.overdue, outcome.now)] if outcome.overdue else [])]
    if outcome.problems:
        sentences = [problem.message for problem in outcome.problems]
        return _condition(False, outcome.problems[0].reason.value, *sentences, *notes)
    assert outcome.desired and outcome.desired.token
    return _condition(True, "Delivered", f"The token is in {outcome.desired.token.secret}.", *notes)


def _overdue(outcome: Outcome) -> Json | None:
    period = outcome.overdue
    if period is None:
        return None
    return _condition(
        True, "Expiring" if outcome.now < period.ends_at else "Expired", _lateness(period, outcome.now)
    )


def _throttled(outcome: Outcome) -> Json | None:
    found = next(filter(is_throttling, (*outcome.problems, *outcome.warnings)), None)
    return _condition(True, found.reason.value, found.message) if found else None


def _past_limits(outcome: Outcome) -> Json | None:
    sentences = [each.message for each in outcome.warnings if each.reason is Reason.LIMIT_EXCEEDED]
    advice = "It keeps its tokens. The webhook refuses an edit that leaves it past a limit."
    return _condition(True, Reason.LIMIT_EXCEEDED.value, *sentences, advice) if sentences else None


def _grants(faults: tuple[Problem, ...]) -> Json:
    if not faults:
        return _condition(True, "Effective", "Every bound role, and every resource in the rules, exists.")
    condition = _condition(False, faults[0].reason.value, *(fault.message for fault in faults))
    return condition | ({"status": "Unknown"} if faults[0].reason is Reason.CANNOT_CHECK else {})


def _lateness(period: ValidityPeriod, now: float) -> str:
    tense = "expires" if now < period.ends_at else "expired"
    return f"Renewal is overdue: the token {tense} at {rfc3339(period.ends_at)}."


def _preflight(result: PreflightResult, token: Token) -> Json:
    failure = "CannotJudge" if result.fault else "PermissionsMissing"
    return _condition(result.passed, "Passed" if result.passed else failure, explained(result, token))


def _verdict(result: PreflightResult) -> Json:
    missing = msgspec.json.decode(msgspec.json.encode(result.missing))
    return {
        "digest": result.digest,
        "missingCount": len(missing) + result.unlisted,
        "missing": missing,
    }


def _condition(holds: bool, reason: str, *sentences: str) -> Json:
    return {"status": str(holds), "reason": reason, "message": as_message(sentences)}


def _token_fields(token: Token | None, outcome: Outcome) -> Json:
    record = outcome.token
    expiring = record if record and not record.legacy else None
    due = due_at(expiring, token) if expiring and token else None
    fields = {
        "serviceAccount": token and _account_name(token.account),
        "serviceAccountUID": token and outcome.account_uids.get(token.account),
        "secretName": token and token.secret.name,
        "server": (token and token.template.endpoint.server) or None,
        "tokenID": record and record.id,
        "liveTokens": msgspec.json.decode(msgspec.json.encode(outcome.live_tokens)) or None,
        "expiresAt": expiring and expiring.expires_at,
        "renewAt": due and rfc3339(due),
        "handled": outcome.handled or None,
    }
    return fields | ({"restartedFor": record.id} if record and outcome.restarted else {})
