"""Telling that an owner has run into trouble, or out of it: once for each change, not for each retry."""

from tokenherd.model.events.reasons import Reason
from tokenherd.model.text.times import rfc3339
from tokenherd.planning.context import Draft
from tokenherd.planning.desired import Term
from tokenherd.planning.tokens.renewal import renew_at
from tokenherd.planning.tokens.state import Ledger


def notice_problems(draft: Draft) -> None:
    owner, uid = draft.inputs.owner, draft.memory.owner_uid
    problems = {
        f"{problem.reason} {problem.about}": problem
        for problem in (*draft.problems, *draft.warnings)
        if problem.reason is not Reason.DISABLED  # That was asked for.
    }
    for key, problem in problems.items():
        if key not in draft.before.problems:
            notice = draft.notice("reconcile.failed", owner, uid, problem.reason, message=problem.message)
            draft.findings.append(notice)
    if draft.before.problems and not problems:
        draft.findings.append(draft.notice("reconcile.recovered", owner, uid, Reason.RECOVERED))
    draft.memory.problems = frozenset(problems)


def notice_overdue(draft: Draft, ledger: Ledger | None) -> Term | None:
    """Renewal comes earlier in a pass, so a token that is still due by now could not be renewed."""
    term = _term_of(draft, ledger)
    if term is None or draft.inputs.began + draft.clock_offset() < term.renew_at:
        draft.memory.overdue = ""
        if term:
            draft.wake_at_server_time(term.renew_at)
        return None
    if draft.server_now < term.ends_at:
        draft.wake_at_server_time(term.ends_at)
        if draft.before.overdue != term.token_id:
            draft.findings.append(
                draft.notice(
                    "token.expiring",
                    term.account,
                    term.account_uid,
                    Reason.RENEWAL_OVERDUE,
                    term.token_id,
                    token_id=term.token_id,
                    expires_at=rfc3339(term.ends_at),
                )
            )
    draft.memory.overdue = term.token_id
    return term


def _term_of(draft: Draft, ledger: Ledger | None) -> Term | None:
    if ledger is None:
        return draft.recalled.term  # Its cluster cannot be read, so the status is all that is known.
    record, token = ledger.current, draft.wanted.token
    if record is None or record.legacy or token is None or token.disabled:
        return None
    if draft.server_now < record.ends_at and not ledger.is_alive(record):
        return None
    return Term(record.id, record.account, record.account_uid, renew_at(record), record.ends_at)
