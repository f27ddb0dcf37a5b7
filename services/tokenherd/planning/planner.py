"""The planner: from an owner, the observed state and the journal, to the next batch of steps.

The phases run in order: grant, deliver, remove, follow up, and write the status. The first that has steps
ends the batch. The worker applies them and plans again, so a later phase sees what an earlier one made.
Grants come before removals, so a rename never interrupts access.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from tokenherd.model.bus.journal import JournalState
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.kinds import MANAGED_TOKEN, can_exist, signing_keys_of
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning import expiry, rate_limits
from tokenherd.planning.audit.authors import author_of_spec
from tokenherd.planning.audit.events import report_problems
from tokenherd.planning.context import Inputs, PlanContext
from tokenherd.planning.desired import InvalidOwner, Outcome, Source, SourceReader
from tokenherd.planning.objects import cleanup
from tokenherd.planning.objects.accounts import ensure_accounts, report_replaced_accounts
from tokenherd.planning.objects.children import ensure_children
from tokenherd.planning.objects.cleanup import note_unreachable_clusters, remove_unwanted
from tokenherd.planning.objects.grants import check_grants
from tokenherd.planning.objects.rbac import ensure_rbac
from tokenherd.planning.observed import is_list
from tokenherd.planning.retries import failure_to_wait_for, step_key
from tokenherd.planning.steps import Issue, PendingEvent, Report, Step
from tokenherd.planning.tokens.anchors import plan_anchors
from tokenherd.planning.tokens.issue import ensure_token
from tokenherd.planning.tokens.preflight_gate import recheck_preflight
from tokenherd.planning.tokens.readiness import withdraw_readiness
from tokenherd.planning.tokens.report import (
    check_address,
    handled_requests,
    report_dead_tokens,
    report_overdue,
)
from tokenherd.planning.tokens.restarts import restart_workloads
from tokenherd.planning.tokens.state import TokenState

STEPS_PER_BATCH = 250


class Plan(Struct, frozen=True):
    """If the observed state is incomplete after planning, read what is asked and plan again."""

    owner: Snapshot | None
    steps: tuple[Step, ...]
    observed_events: tuple[PendingEvent, ...]  # True already, whatever becomes of the steps.
    problems: tuple[Problem, ...]
    state: JournalState
    due: float | None
    # Only live reads are outstanding. If they match the cache, the plan holds.
    lacks_only_live_reads: bool


def plan(source: Source, inputs: Inputs) -> Plan:
    planner = _Planner(PlanContext(source, inputs, inputs.observed.get(inputs.owner)))
    return planner.plan_of(tuple(planner.next_batch()))


class _Planner:
    def __init__(self, context: PlanContext) -> None:
        self.context = context
        self.tokens: TokenState | None = None
        self.used: set[Ref] = set()
        self.restarted = True
        self.accepted = ""
        self.held_back: set[str] = set()

    def plan_of(self, steps: tuple[Step, ...]) -> Plan:
        context, observed = self.context, self.context.observed
        rate_limits.defer_observed_events(context, steps)
        was_complete = not observed.incomplete
        observed.to_look_up.update(observed.assumed)
        if steps or context.observed_events or context.state != context.before:
            self._read_inputs_live(steps)
        observed_events, problems = tuple(context.observed_events), tuple(context.problems)
        lacks_only_live_reads = was_complete and not observed.to_read_cached
        return Plan(
            context.owner, steps, observed_events, problems, context.state, context.due, lacks_only_live_reads
        )

    def next_batch(self) -> list[Step]:
        context = self.context
        if steps := self._admit(withdraw_readiness(context)):
            return steps
        may_act = self._read_owner()
        if may_act is None or context.observed.incomplete:
            return []
        for phase in (self._grant, self._deliver, self._remove, self._follow_up) if may_act else ():
            steps = self._admit(phase())
            if steps or context.observed.incomplete:
                return steps
        rate_limits.note_contention(context)
        steps = self._admit(self._report(may_act))
        if not steps:
            self._conclude(may_act)
        return steps

    def _read_inputs_live(self, steps: tuple[Step, ...]) -> None:
        """The cache is trusted only to skip work. All that a write or an event depends on is read live."""
        context, observed = self.context, self.context.observed
        observed.get_live(context.inputs.owner)
        observed.get_all_live(context.before.objects - context.state.objects)
        # A create needs no read: it gets a 409.
        observed.get_all_live(step.ref for step in steps if step.seen)
        observed.get_all_live(ref for ref in self.used if not is_list(ref))
        if any(map(is_list, self.used)):
            # Of all the namespaces, only an object's own bears on it.
            observed.get_all_live(step.ref.its_namespace for step in steps if step.ref.namespace)
        if self.tokens:
            observed.get_all_live(self.tokens.evidence)

    def _read_owner(self) -> bool | None:
        """Sets the desired state. False if only a problem can be reported, and None if not even that."""
        context, owner, observed = self.context, self.context.owner, self.context.observed
        if owner:
            context.state.owner_uid = owner.uid
            keys = context.inputs.label_keys
            context.state.owner_labels = {key: owner.labels[key] for key in keys if key in owner.labels}
            # So that no token is overlooked when the cache lacks it.
            observed.marked.update(
                ref
                for token in context.from_status.live_tokens
                if (ref := token.anchor_ref) and token.expires_at
            )
        if LOCAL in observed.unavailable:
            return self._report_unavailable(LOCAL)
        if cleanup.seems_gone(context):
            return True if cleanup.begin_cleanup(context) else None
        assert owner
        reader = SourceReader(observed, context.ownership.owned)
        try:
            desired = context.source.desired(owner, reader)
        except InvalidOwner as error:
            context.problems.append(Problem(Reason.INVALID, owner.ref.key, str(error)))
            return False
        if reader.unguarded:
            context.problems.append(reader.unguarded)
            context.back_off()
        if desired is None:
            return False
        self.accepted = desired.accepted
        self.used, context.state.cluster = reader.used, desired.cluster
        desired = expiry.as_of_now(context, desired)
        if desired.cluster in observed.unavailable:
            return self._report_unavailable(desired.cluster)
        context.desired, context.ownership = desired, context.ownership.given(desired)
        context.problems += desired.problems
        context.warnings += desired.warnings
        context.dependencies |= reader.used - context.ownership.owned.keys()
        observed.get_all(desired.refs)
        if desired.token:
            observed.get_all((desired.token.secret, signing_keys_of(desired.cluster)))
        return True

    def _report_unavailable(self, cluster: str) -> bool:
        self.context.problems.append(self.context.observed.unavailable[cluster])
        self.context.back_off()
        return False

    def _grant(self) -> Iterator[Step]:
        context = self.context
        context.state.objects |= context.ownership.owned.keys()
        if context.source.reaches_out and not context.gone:
            context.state.asked = context.ownership.to_remember(context.state.objects)
        yield from ensure_accounts(context)
        yield from ensure_rbac(context)
        yield from ensure_children(context)

    def _deliver(self) -> Iterator[Step]:
        self.tokens = TokenState(self.context)
        report_replaced_accounts(self.context)
        report_dead_tokens(self.context, self.tokens)
        return ensure_token(self.context, self.tokens)

    def _remove(self) -> Iterable[Step]:
        assert self.tokens
        note_unreachable_clusters(self.context)
        # Tokens first: the account's deletion would kill them with no event.
        return self._admit(plan_anchors(self.context, self.tokens)) or remove_unwanted(
            self.context, self.tokens
        )

    def _follow_up(self) -> Iterator[Step]:
        context, tokens, token = self.context, self.tokens, self.context.desired.token
        assert tokens
        for step in restart_workloads(context, tokens):
            self.restarted = False
            yield step
        check_address(context, tokens)
        if token and token.preflight and tokens.current:
            recheck_preflight(context, token)

    def _report(self, acted: bool) -> Iterator[Step]:
        context, tokens = self.context, self.tokens
        if context.owner is None:
            return
        accounts = (context.observed.get(account.ref) for account in context.desired.accounts)
        outcome = Outcome(
            context.desired if acted else None,
            {seen.ref: seen.uid for seen in accounts if seen},
            tokens.live_token if tokens else None,
            tuple(dict.fromkeys(context.problems)),
            (*context.notes, *(warning.message for warning in context.warnings)),
            context.server_now,
            tokens.live_tokens if tokens else (),
            report_overdue(context, tokens),
            handled_requests(context, tokens) if tokens else {},
            self.restarted,
            context.preflight_result,
            self.accepted,
            children=tuple(
                seen for seen in context.ownership.owned.values() if seen.ref.kind == MANAGED_TOKEN.name
            ),
            warnings=tuple(context.warnings),
            grant_faults=check_grants(context) if context.desired.token else (),
            author=author_of_spec(context),
            rewrite_waits=context.rewrite_waits,
        )
        if (status := context.source.status(context.owner, outcome)) is not None:
            context.observed.get_all_live(account.ref for account in context.desired.accounts)
            yield Report(ref=context.owner.ref, seen=context.owner, status=status)

    def _admit(self, steps: Iterable[Step]) -> list[Step]:
        """One batch of steps, without those that wait for a retry or a rate limit."""
        context = self.context
        admitted: list[Step] = []
        for step in steps:
            failure = failure_to_wait_for(context.before, step, context.owner, context.inputs.began)
            if failure:
                context.requeue_at(failure.retry_at)
                is_harmless = _is_early_renewal(step, self.tokens)
                (context.warnings if is_harmless else context.problems).append(failure.problem)
                self.held_back.add(step_key(step))
            elif rate_limits.must_wait(context, step, self.tokens.current if self.tokens else None):
                context.delayed.add(step.ref)
                self.held_back.add(step_key(step))
            else:
                admitted.append(step)
                if len(admitted) == STEPS_PER_BATCH:
                    break
        return admitted

    def _conclude(self, acted: bool) -> None:
        """With no step left, records in the journal state what the owner has and depends on."""
        context, state = self.context, self.context.state
        state.failures = {key: f for key, f in context.before.failures.items() if key in self.held_back}
        if acted:
            # Or a repair that waits would later be taken for a first creation, which is not counted.
            awaited = context.delayed & context.before.objects
            state.objects = frozenset(
                context.ownership.owned.keys() | context.ownership.on_unreachable_clusters | awaited
            )
            state.dependencies = frozenset(filter(can_exist, context.dependencies))
            if context.owner and not self.held_back:
                state.generation = context.owner.generation
        if not context.gone or self.held_back:
            report_problems(context)
        if (
            acted
            and not (state.objects or context.observed_events or self.held_back)
            and self._wants_nothing()
        ):
            context.state = cleanup.last_state(context)

    def _wants_nothing(self) -> bool:
        context = self.context
        return context.gone or not (context.dependencies or context.problems or context.desired.refs)


def _is_early_renewal(step: Step, tokens: TokenState | None) -> bool:
    """A renewal that fails does no harm while the token that it would replace still works."""
    return (
        isinstance(step, Issue)
        and step.events[-1].data.reason == Reason.RENEWAL_DUE
        and bool(tokens and tokens.live_token)
    )
