"""The planner: from an owner, the world and the journal's memory, to the next round of steps.

Phases run in order, and the first that has steps ends the round. The worker applies them and plans again, so
a later phase sees what an earlier one made. Grants come before removals, so a rename never interrupts access.

Holding back a write that has just failed. Without this, each round of a pass would try it again.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.journal import Failure, Memory
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.names import fingerprint
from tokenherd.planning import rate_limits
from tokenherd.planning.context import Draft, Inputs
from tokenherd.planning.desired import InvalidOwner, Outcome, Source, Surroundings
from tokenherd.planning.objects import cleanup
from tokenherd.planning.objects.accounts import ensure_accounts, notice_replaced_accounts
from tokenherd.planning.objects.cleanup import note_stranded, remove_unwanted
from tokenherd.planning.objects.grants import check_grants
from tokenherd.planning.objects.rbac import ensure_rbac
from tokenherd.planning.observed import EVERY_NAMESPACE
from tokenherd.planning.problems import notice_overdue, notice_problems
from tokenherd.planning.steps import Issue, Notice, Report, Step
from tokenherd.planning.tokens.anchors import tend_anchors
from tokenherd.planning.tokens.issue import check_address, ensure_token, handled_requests, notice_dead_tokens
from tokenherd.planning.tokens.preflight_gate import review_verdict
from tokenherd.planning.tokens.restarts import restart_workloads
from tokenherd.planning.tokens.state import Ledger

STEPS_PER_ROUND = 250
SHORTEST_WAIT, LONGEST_WAIT = 1, 60


class Plan(Struct, frozen=True):
    """If the world is incomplete after planning, read what is asked and plan again."""

    owner: Snapshot | None
    steps: tuple[Step, ...]
    findings: tuple[Notice, ...]  # True already, whatever becomes of the steps.
    problems: tuple[Problem, ...]
    memory: Memory
    due: float | None
    # All that it lacks is the API server's word for what the view said. If that agrees, it stands.
    only_unconfirmed: bool


def plan(source: Source, inputs: Inputs) -> Plan:
    planner = _Planner(Draft(source, inputs, inputs.world.get(inputs.owner)))
    return planner.plan_of(tuple(planner.next_round()))


class _Planner:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.ledger: Ledger | None = None
        self.used: set[Ref] = set()
        self.restarted = True
        self.accepted = ""
        self.held_back: set[str] = set()

    def plan_of(self, steps: tuple[Step, ...]) -> Plan:
        draft, world = self.draft, self.draft.world
        rate_limits.defer_findings(draft, steps)
        was_complete = not world.incomplete
        if steps or draft.findings or draft.memory != draft.before:
            self._confirm_grounds(steps)
        findings, problems = tuple(draft.findings), tuple(draft.problems)
        only_unconfirmed = was_complete and not world.to_view
        return Plan(draft.owner, steps, findings, problems, draft.memory, draft.due, only_unconfirmed)

    def next_round(self) -> list[Step]:
        draft = self.draft
        may_act = self._understand_owner()
        if may_act is None or draft.world.incomplete:
            return []
        for phase in (self._grant, self._deliver, self._remove, self._follow_up) if may_act else ():
            steps = self._admit(phase())
            if steps or draft.world.incomplete:
                return steps
        rate_limits.note_contention(draft)
        steps = self._admit(self._report(may_act))
        if not steps:
            self._conclude(may_act)
        return steps

    def _confirm_grounds(self, steps: tuple[Step, ...]) -> None:
        """The view may only say that there is nothing to do. Anything else takes the API server's word."""
        draft, world = self.draft, self.draft.world
        world.confirm(draft.inputs.owner)
        world.confirm_all(draft.before.objects - draft.memory.objects)
        world.confirm_all(step.ref for step in steps if step.seen)  # A create needs no read: it gets a 409.
        world.confirm_all(self.used - {EVERY_NAMESPACE})
        if EVERY_NAMESPACE in self.used:
            # Of all the namespaces, only an object's own bears on it.
            world.confirm_all(step.ref.its_namespace for step in steps if step.ref.namespace)
        if self.ledger:
            world.confirm_all(self.ledger.evidence)

    def _understand_owner(self) -> bool | None:
        """False if all that can be done is to say why nothing can. None if it is too early even for that."""
        draft, owner, world = self.draft, self.draft.owner, self.draft.world
        if owner:
            draft.memory.owner_uid = owner.uid
            draft.recalled = draft.source.recalled(owner)
            # So that no token is overlooked when the bus has lost track of it.
            world.marked.update(
                ref for token in draft.recalled.live_tokens if (ref := token.anchor_ref) and token.expires_at
            )
        if LOCAL in world.obstacles:
            return self._obstructed(LOCAL)
        if cleanup.seems_gone(draft):
            return True if cleanup.begin_cleanup(draft) else None
        assert owner
        around = Surroundings(world, draft.owned)
        try:
            wanted = draft.source.wanted(owner, around)
        except InvalidOwner as error:
            draft.problems.append(Problem(Reason.INVALID, owner.ref.key, str(error)))
            return False
        if around.unguarded:
            draft.problems.append(around.unguarded)
            draft.back_off()
        if wanted is None:
            return False
        self.accepted = wanted.accepted
        self.used, draft.memory.cluster = around.used, wanted.cluster
        if wanted.cluster in world.obstacles:
            return self._obstructed(wanted.cluster)
        draft.wanted = wanted
        draft.problems += wanted.problems
        draft.needs |= around.used - draft.owned.keys()
        world.get_all(thing.ref for things in (wanted.accounts, wanted.rbac) for thing in things)
        return True

    def _obstructed(self, cluster: str) -> bool:
        self.draft.problems.append(self.draft.world.obstacles[cluster])
        self.draft.back_off()
        return False

    def _grant(self) -> Iterator[Step]:
        self.draft.remember_objects()
        yield from ensure_accounts(self.draft)
        yield from ensure_rbac(self.draft)

    def _deliver(self) -> Iterator[Step]:
        self.ledger = Ledger(self.draft)
        notice_replaced_accounts(self.draft)
        notice_dead_tokens(self.draft, self.ledger)
        return ensure_token(self.draft, self.ledger)

    def _remove(self) -> Iterable[Step]:
        assert self.ledger
        note_stranded(self.draft)
        # Tokens first: the account's deletion would kill them unannounced.
        return self._admit(tend_anchors(self.draft, self.ledger)) or remove_unwanted(self.draft, self.ledger)

    def _follow_up(self) -> Iterator[Step]:
        draft, ledger, token = self.draft, self.ledger, self.draft.wanted.token
        assert ledger
        for step in restart_workloads(draft, ledger):
            self.restarted = False
            yield step
        check_address(draft, ledger)
        if token and token.preflight and ledger.current:
            review_verdict(draft, token)

    def _report(self, acted: bool) -> Iterator[Step]:
        draft, ledger = self.draft, self.ledger
        if draft.owner is None:
            return
        accounts = (draft.world.get(account.ref) for account in draft.wanted.accounts)
        outcome = Outcome(
            draft.wanted if acted else None,
            {seen.ref: seen.uid for seen in accounts if seen},
            ledger.live_token if ledger else None,
            tuple(dict.fromkeys(draft.problems)),
            (*draft.notes, *(warning.message for warning in draft.warnings)),
            draft.server_now,
            ledger.live_tokens if ledger else (),
            notice_overdue(draft, ledger),
            handled_requests(draft, ledger) if ledger else {},
            self.restarted,
            draft.judgement,
            self.accepted,
            warnings=tuple(draft.warnings),
            grant_faults=check_grants(draft) if draft.wanted.token else (),
        )
        if (status := draft.source.status(draft.owner, outcome)) is not None:
            draft.world.confirm_all(account.ref for account in draft.wanted.accounts)
            yield Report(ref=draft.owner.ref, seen=draft.owner, status=status)

    def _admit(self, steps: Iterable[Step]) -> list[Step]:
        draft = self.draft
        admitted: list[Step] = []
        for step in steps:
            failure = holding_back(draft.before, step, draft.owner, draft.inputs.began)
            if failure is None and rate_limits.must_wait(
                draft, step, self.ledger.current if self.ledger else None
            ):
                draft.delayed.add(step.ref)
                self.held_back.add(step_key(step))
                continue
            if failure is None:
                admitted.append(step)
                if len(admitted) == STEPS_PER_ROUND:
                    break
                continue
            self.held_back.add(step_key(step))
            draft.wake_at(failure.retry_at)
            if _is_early_renewal(step, self.ledger):
                draft.warnings.append(failure.problem)
            else:
                draft.problems.append(failure.problem)
        return admitted

    def _conclude(self, acted: bool) -> None:
        draft, memory = self.draft, self.draft.memory
        memory.failures = {key: f for key, f in draft.before.failures.items() if key in self.held_back}
        if acted:
            # Or a repair that waits would later be taken for a first creation, which is not counted.
            awaited = draft.delayed & draft.before.objects
            memory.objects = frozenset(draft.owned.keys() | draft.stranded | awaited)
            memory.needs = frozenset(draft.needs)
            if draft.owner and not self.held_back:
                memory.generation = draft.owner.generation
        if not draft.gone or self.held_back:
            notice_problems(draft)
        if acted and not (memory.objects or draft.findings or self.held_back) and self._wants_nothing():
            draft.memory = cleanup.last_memory(draft)

    def _wants_nothing(self) -> bool:
        draft = self.draft
        return draft.gone or not (draft.needs or draft.problems or draft.wanted.accounts or draft.wanted.rbac)


def _is_early_renewal(step: Step, ledger: Ledger | None) -> bool:
    """A renewal that fails does no harm while the token that it would replace still works."""
    return (
        isinstance(step, Issue)
        and step.notices[-1].data.reason == Reason.RENEWAL_DUE
        and bool(ledger and ledger.live_token)
    )


def step_key(step: Step) -> str:
    return f"{type(step).__name__} {step.ref.key}"


def _attempt(step: Step, owner: Snapshot | None) -> str:
    return fingerprint(
        f"{owner.uid}/{owner.generation}" if owner else "",
        step.seen.version if step.seen else "",
        step.account_uid if isinstance(step, Issue) else "",
    )


def holding_back(memory: Memory, step: Step, owner: Snapshot | None, now: float) -> Failure | None:
    failure = memory.failures.get(step_key(step))
    if failure and failure.attempt == _attempt(step, owner) and now < failure.retry_at:
        return failure
    return None


def record_failure(memory: Memory, step: Step, owner: Snapshot | None, problem: Problem, now: float) -> None:
    key = step_key(step)
    since = memory.failures[key].since if key in memory.failures else now
    # Waiting for as long as it has failed so far doubles the wait each time.
    wait = min(max(now - since, SHORTEST_WAIT), LONGEST_WAIT)
    memory.failures = memory.failures | {key: Failure(_attempt(step, owner), problem, since, now + wait)}
