"""The planner: from an owner, the world and the journal's memory, to the next round of steps.

Phases run in order, and the first that has steps ends the round. The worker applies them and plans again, so
a later phase sees what an earlier one made. Grants come before removals, so a rename never interrupts access.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from tokenherd.model.journal import Memory
from tokenherd.model.reasons import Problem, Reason
from tokenherd.model.snapshot import Snapshot
from tokenherd.planning import departure, retries
from tokenherd.planning.accounts import ensure_accounts, leave_account, notice_replaced_accounts
from tokenherd.planning.anchors import tend_anchors
from tokenherd.planning.draft import Draft, Inputs
from tokenherd.planning.ledger import Ledger
from tokenherd.planning.rbac import ensure_rbac, remove_rbac
from tokenherd.planning.steps import Delete, Issue, Notice, Report, Step
from tokenherd.planning.tokens import ensure_token, notice_dead_tokens
from tokenherd.planning.wanted import InvalidOwner, Outcome, Source

STEPS_PER_ROUND = 50  # Keeps a journal entry within one message.
OBSTACLE_RECHECK = 10
_REMOVAL_ORDER = ("Secret", "ClusterRoleBinding", "RoleBinding", "Role", "ServiceAccount")


class Plan(Struct, frozen=True):
    """It counts only if the world is complete after planning. If not, read what is asked and plan again."""

    owner: Snapshot | None
    steps: tuple[Step, ...]
    findings: tuple[Notice, ...]  # True already, whatever becomes of the steps.
    memory: Memory
    due: float | None


def plan(source: Source, inputs: Inputs) -> Plan:
    planner = _Planner(source, Draft(inputs, inputs.world.get(inputs.owner)))
    steps = tuple(planner.next_round()[:STEPS_PER_ROUND])
    draft = planner.draft
    if steps or draft.findings or draft.memory != draft.before:
        planner.confirm_grounds(steps)
    return Plan(draft.owner, steps, tuple(draft.findings), draft.memory, draft.due)


class _Planner:
    def __init__(self, source: Source, draft: Draft) -> None:
        self.source, self.draft = source, draft
        self.ledger: Ledger | None = None
        self.held_back: set[str] = set()

    def next_round(self) -> list[Step]:
        draft = self.draft
        understood = self._understand_owner()
        if understood is None:
            return []
        for phase in (self._grant, self._deliver, self._remove) if understood else ():
            steps = self._admit(phase())
            if steps or draft.world.incomplete:
                return steps
        steps = self._admit(self._report(understood))
        if not steps:
            self._conclude(understood)
        return steps

    def confirm_grounds(self, steps: Iterable[Step]) -> None:
        """The view may only say that there is nothing to do. Anything else takes the API server's word."""
        draft, world = self.draft, self.draft.world
        world.confirm(draft.inputs.owner)
        world.confirm_all(draft.before.objects - draft.memory.objects)
        world.confirm_all(step.ref for step in steps if step.seen)  # A create needs no read: it gets a 409.
        if self.ledger:
            world.confirm_all(self.ledger.evidence)

    def _understand_owner(self) -> bool | None:
        """False if all that can be done is to say why nothing can. None if it is too early even for that."""
        draft, owner = self.draft, self.draft.owner
        if owner:
            draft.memory.owner_uid = owner.uid
            draft.recalled = self.source.recalled(owner)
        if draft.world.obstacle:
            draft.problems.append(draft.world.obstacle)
            draft.wake_at(draft.now + OBSTACLE_RECHECK)
            return False
        if departure.seems_gone(draft):
            if draft.world.incomplete or not departure.may_clean_up(draft, self.source.KIND):
                return None
            draft.gone = True
            if owner:
                namespace = owner.ref.its_namespace
                draft.blocked(Reason.NAMESPACE_NOT_FOUND, namespace, f"{namespace} is being deleted.")
        elif owner:
            try:
                draft.wanted = self.source.wanted(owner, draft.world)
            except InvalidOwner as error:
                draft.problems.append(Problem(Reason.INVALID, owner.ref.key, str(error)))
                return False
            draft.memory.cluster = draft.wanted.cluster
        return None if draft.world.incomplete else True

    def _grant(self) -> Iterator[Step]:
        self.draft.memory.objects |= self.draft.owned.keys()
        yield from ensure_accounts(self.draft)
        yield from ensure_rbac(self.draft)

    def _deliver(self) -> Iterator[Step]:
        self.ledger = Ledger(self.draft)
        notice_replaced_accounts(self.draft)
        notice_dead_tokens(self.draft, self.ledger)
        return ensure_token(self.draft, self.ledger)

    def _remove(self) -> Iterator[Step]:
        draft, wanted = self.draft, self.draft.wanted
        assert self.ledger
        # Tokens first: the account's deletion would kill them unannounced.
        if anchor_steps := self._admit(tend_anchors(draft, self.ledger)):
            yield from anchor_steps
            return
        kept = {thing.ref for things in (wanted.accounts, wanted.rbac) for thing in things}
        for seen in sorted(draft.owned.values(), key=lambda seen: _REMOVAL_ORDER.index(seen.ref.kind)):
            ref = seen.ref
            if ref in kept or ref == self.ledger.secret_ref or draft.is_anchor(ref) or seen.terminating:
                continue
            if ref.kind == "ServiceAccount":
                yield from leave_account(draft, seen)
            elif ref.kind == "Secret":
                notice = draft.notice("secret.deleted", ref, seen.uid, draft.why_remove)
                yield Delete(ref=ref, seen=seen, notices=(notice,))
            else:
                yield remove_rbac(draft, seen)

    def _report(self, understood: bool) -> Iterator[Step]:
        draft, ledger = self.draft, self.ledger
        if draft.owner is None:
            return
        accounts = (draft.world.get(account.ref) for account in draft.wanted.accounts)
        outcome = Outcome(
            draft.wanted if understood else None,
            {seen.ref: seen.uid for seen in accounts if seen},
            ledger.live_token if ledger else None,
            tuple(dict.fromkeys(draft.problems)),
            (*draft.notes, *(f"Renewal is overdue. {warning.message}" for warning in draft.warnings)),
            draft.now,
        )
        if (status := self.source.status(draft.owner, outcome)) is not None:
            draft.world.confirm_all(account.ref for account in draft.wanted.accounts)
            yield Report(ref=draft.owner.ref, seen=draft.owner, status=status)

    def _admit(self, steps: Iterable[Step]) -> list[Step]:
        draft, admitted = self.draft, []
        for step in steps:
            failure = retries.holding_back(draft.before, step, draft.owner, draft.inputs.began)
            if failure is None:
                admitted.append(step)
                continue
            self.held_back.add(retries.step_key(step))
            draft.wake_at(failure.retry_at)
            if _is_early_renewal(step, self.ledger):
                draft.warnings.append(failure.problem)
            else:
                draft.problems.append(failure.problem)
        return admitted

    def _conclude(self, understood: bool) -> None:
        draft, memory = self.draft, self.draft.memory
        memory.failures = {key: f for key, f in draft.before.failures.items() if key in self.held_back}
        if understood:
            memory.objects = frozenset(draft.owned)
            memory.needs = frozenset(draft.needs)
        if draft.owner and not self.held_back:
            memory.generation = draft.owner.generation
        if not draft.gone or self.held_back:
            _notice_health(draft)
        elif draft.owner is None and not draft.findings:
            draft.memory = Memory()


def _is_early_renewal(step: Step, ledger: Ledger | None) -> bool:
    """A renewal that fails does no harm while the token that it would replace still works."""
    return (
        isinstance(step, Issue)
        and step.notices[-1].data.reason == Reason.RENEWAL_DUE
        and bool(ledger and ledger.live_token)
    )


def _notice_health(draft: Draft) -> None:
    owner, uid = draft.inputs.owner, draft.memory.owner_uid
    problems = {f"{p.reason} {p.about}": p for p in (*draft.problems, *draft.warnings)}
    for key, problem in problems.items():
        if key not in draft.before.problems:
            notice = draft.notice("reconcile.failed", owner, uid, problem.reason, message=problem.message)
            draft.findings.append(notice)
    if draft.before.problems and not problems:
        draft.findings.append(draft.notice("reconcile.recovered", owner, uid, Reason.RECOVERED))
    draft.memory.problems = frozenset(problems)
