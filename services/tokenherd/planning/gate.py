"""The preflight gate: no first token until the account could install its manifests."""

from tokenherd.model.phrases import counted, some_of
from tokenherd.model.reasons import Problem, Reason
from tokenherd.planning.draft import UNWATCHED_RECHECK, Draft
from tokenherd.planning.questions import CouldInstall, Judgement
from tokenherd.planning.wanted import Token
from tokenherd.preflight.wording import spelled

MOST_LISTED = 100  # Missing permissions, in a status or an event.
CLOSED_RECHECK = 10


def gate_is_open(draft: Draft, token: Token) -> bool:
    judgement = _judge(draft, token)
    if judgement and not judgement.passed:
        draft.problems.append(Problem(Reason.PREFLIGHT_FAILED, "preflight", explained(judgement, token)))
        draft.wake_at(draft.now + CLOSED_RECHECK)
    return judgement is not None and judgement.passed


def review_verdict(draft: Draft, token: Token) -> None:
    """For an owner that has its token. The verdict is then only told, so nothing waits for it."""
    if draft.judgement:
        return
    checked_at, generation = draft.before.judged_at, draft.owner.generation if draft.owner else 0
    due = (
        not 0 <= draft.inputs.began - checked_at < UNWATCHED_RECHECK or generation != draft.before.generation
    )
    if due or not draft.recalled.verdict:
        _judge(draft, token)
    draft.wake_at(draft.memory.judged_at + UNWATCHED_RECHECK)


def explained(judgement: Judgement, token: Token) -> str:
    if judgement.fault:
        return f"The manifests in {token.preflight} cannot be judged: {judgement.fault}."
    if judgement.passed:
        return f"{token.account} can install the manifests in {token.preflight}."
    listed = some_of([spelled(missing.permission) for missing in judgement.missing], 5)
    return (
        f"{token.account} lacks {counted(len(judgement.missing), 'permission')} to install the manifests in "
        f"{token.preflight}: {listed}. `tokenherd preflight --fix` prints the RBAC that grants them."
    )


def _judge(draft: Draft, token: Token) -> Judgement | None:
    assert token.preflight
    judgement = draft.judgement = draft.world.ask(CouldInstall(token.account, token.preflight))
    if judgement is None:
        return None
    if judgement.digest != (draft.before.verdict or draft.recalled.verdict):
        account = draft.world.get(token.account)
        draft.findings.append(
            draft.notice(
                "preflight.passed" if judgement.passed else "preflight.failed",
                token.account,
                account.uid if account else "",
                Reason.PREFLIGHT_PASSED if judgement.passed else Reason.PREFLIGHT_FAILED,
                message=explained(judgement, token),
                missing=judgement.missing[:MOST_LISTED],
                truncated=len(judgement.missing) > MOST_LISTED,
            )
        )
    draft.memory.verdict, draft.memory.judged_at = judgement.digest, draft.inputs.began
    return judgement
