"""One pass over one owner: settle what a crash left, then plan and apply until nothing is left to do.

What a reconcile tells the watcher: which state it saw, and what the owner depends on.
"""

import copy
import random
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import anyio
from msgspec.structs import replace

from tokenherd.bus import cache
from tokenherd.bus.connection import Bus, BusError
from tokenherd.bus.work_queue import Request
from tokenherd.kube.errors import KubeError
from tokenherd.model import digest
from tokenherd.model.events.reasons import Problem
from tokenherd.model.events.types import Event
from tokenherd.model.journal import Entry, JournalState, PendingWrite
from tokenherd.model.kinds import KINDS, MANAGED, can_exist, signing_keys_of
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref, is_dns_label
from tokenherd.model.text import versioned_json
from tokenherd.model.text.times import rfc3339
from tokenherd.planning import audit_intents, planner
from tokenherd.planning.context import Inputs
from tokenherd.planning.desired import Source
from tokenherd.planning.observed import EVERY_NAMESPACE, ObservedState
from tokenherd.planning.planner import Plan, plan
from tokenherd.planning.steps import Step, Write
from tokenherd.reconciler import api_errors
from tokenherd.reconciler.audit_outbox import Outbox
from tokenherd.reconciler.cluster_health import ClusterClients
from tokenherd.reconciler.journal import Busy, Journal
from tokenherd.reconciler.reader import Lookups, Reader
from tokenherd.reconciler.writer import Writer
from tokenherd.runtime import Runtime
from tokenherd.sources import indexed_owners
from tokenherd.telemetry.traces import current_traceparent

# Past these, something else is fighting over the object.
MOST_LOST_RACES = 12
MOST_REPEATS = 3


class Reconcile:
    def __init__(
        self,
        runtime: Runtime,
        bus: Bus,
        lookups: Lookups,
        clients: ClusterClients,
        journal: Journal,
        request: Request,
    ) -> None:
        self._runtime, self._bus, self._clients, self._journal = runtime, bus, clients, journal
        self._owner, self._cause = request.owner, request.cause
        self._observed = ObservedState(runtime.installation, clients.endpoint_of)
        self._reader = Reader(
            bus, clients, lookups, self._observed, self._owner, journal.entry.state.dependencies
        )
        self._outbox = Outbox(runtime, bus)
        self._event_limit = lookups.event_limit
        self._began = time.time()
        self._state = JournalState()
        self._unknown_writes: list[PendingWrite] = []
        self._lost_races: defaultdict[str, int] = defaultdict(int)
        self._repeats: defaultdict[str, int] = defaultdict(int)

    async def run(self) -> None:
        """The journal is open. Its entry afterwards says when the owner is next due."""
        self._state = copy.copy(self._journal.entry.state)
        if not is_dns_label(self._state.cluster):  # It goes into a subject.
            self._state.cluster = LOCAL
        try:
            await self._recover()
            self._read_owned(await cache.read_owned(self._bus, self._owner))
            final = await self._plan_and_apply()
        except (BusError, Busy):
            raise
        except Exception:
            with suppress(Busy):
                await self._journal.give_up()
            raise
        await self._outbox.flush()
        await self._journal.done(self._last_entry(final))
        if final.owner:
            await self._outbox.show_on(final.owner)

    def _last_entry(self, final: Plan) -> Entry:
        owner, state, unknown_writes = self._owner, final.state, tuple(self._unknown_writes)
        dues = (
            final.due,
            *(invalidate.until for invalidate in unknown_writes if invalidate.until > self._began),
        )
        entry = Entry(versioned_json.FORMAT, "done", state, pending_writes=unknown_writes, owner=owner)
        entry = replace(entry, requeue_at=min(filter(None, dues), default=None))
        self._observed.states.update(self._clients.states)
        return with_digest(entry, self._observed, self._runtime.sources)

    async def _recover(self) -> None:
        entry = self._journal.entry
        await self._publish_events(filter(audit_intents.is_well_formed, entry.observed_events))
        for write in entry.pending_writes:
            if all(map(audit_intents.is_well_formed, write.events)):
                events = await self._outcome_of(write)
                may_yet_land = self._began < write.until < self._began + audit_intents.LATEST_LANDING
                if events is None and (may_yet_land or write.ref.cluster in self._observed.unavailable):
                    self._unknown_writes.append(write)
                await self._publish_events(events or ())

    async def _outcome_of(self, write: PendingWrite) -> list[Event] | None:
        """None if the write was not made, or that cannot be seen now."""
        self._observed.marked.update(filter(can_exist, (write.ref, *write.also)))
        for ref in write.also:
            await self._reader.live(ref)
        live = await self._reader.live(write.ref)
        if write.verb == "delete" and live and live.uid == write.uid:
            self._observed.pending_deletes.add(write.ref)
        return (
            None
            if write.ref.cluster in self._observed.unavailable
            else audit_intents.recovered_events(write, live)
        )

    def _read_owned(self, owned: Iterable[Ref]) -> None:
        observed = self._observed
        held = self._state.objects.union(owned)
        observed.marked.update(ref for ref in held if can_exist(ref) and KINDS[ref.kind] in MANAGED)
        observed.get_all((self._owner, self._owner.its_namespace, *observed.marked))

    async def _plan_and_apply(self) -> Plan:
        """Returns the plan that has nothing left to do."""
        while True:
            planned, inputs = await self._plan()
            if not (planned.steps or planned.observed_events):
                return planned
            await self._apply_plan(planned, inputs)

    async def _plan(self) -> tuple[Plan, Inputs]:
        observed, source = self._observed, self._runtime.sources[self._owner.kind]
        grace, plan_id = self._runtime.settings.restore_grace, secrets.token_hex(8)
        while True:
            await self._reader.complete()
            inputs = Inputs(
                self._owner, observed, self._state, time.time(), self._began, plan_id, grace, self._cause
            )
            try:
                planned = plan(source, inputs)
            except Exception:
                # The API server holds objects to their schemas. The bus does not.
                if observed.invalidate_cached():
                    continue
                raise
            if planned.lacks_only_live_reads:
                cache_mismatches = observed.cache_mismatches
                await self._reader.complete()
                if observed.cache_mismatches == cache_mismatches:
                    return planned, inputs

    async def _apply_plan(self, planned: Plan, inputs: Inputs) -> None:
        traceparent = current_traceparent()
        observed_events = tuple(
            audit_intents.event_for(event, inputs, traceparent) for event in planned.observed_events
        )
        pending_writes = audit_intents.as_many_as_fit(
            audit_intents.pending_write_for(step, inputs, traceparent) for step in planned.steps
        )
        with_events = tuple(write for write in pending_writes if write.events)
        self._state = copy.copy(planned.state)
        await self._record(planned.state, observed_events, with_events)
        writer = Writer(self._clients.at, self._observed, inputs.plan_id, self._journal.renew)
        for step, write in zip(planned.steps, pending_writes, strict=False):
            await self._apply(writer, step, write, planned.owner)

    async def _record(
        self, state: JournalState, observed_events: tuple[Event, ...], with_events: tuple[PendingWrite, ...]
    ) -> None:
        if observed_events or with_events or not self._journal.leased:
            await self._outbox.flush()
            await self._journal.plan(state, observed_events, (*self._unknown_writes, *with_events))
        await self._publish_events(observed_events)

    async def _apply(self, writer: Writer, step: Step, write: PendingWrite, owner: Snapshot | None) -> None:
        key, observed = planner.step_key(step), self._observed
        is_cut_off = step.ref.cluster != LOCAL and step.ref.cluster in observed.unavailable
        if is_cut_off or (isinstance(step, Write) and step.after in observed.invalidated):
            return None
        if self._repeats[key] >= MOST_REPEATS or self._lost_races[key] >= MOST_LOST_RACES:
            return self._fail(step, owner, api_errors.contested(step))
        try:
            result = await writer.apply(step)
        except api_errors.ClusterUnavailable as error:
            return observed.mark_unavailable(error.cluster, error.problem)
        except KubeError as error:
            if stale := api_errors.proves_stale(error, step):
                self._observed.invalidate(stale)
                await anyio.sleep(random.uniform(0, 0.01 * self._lost_races[key]))
                self._lost_races[key] += 1
                return None
            if api_errors.may_have_landed(error):
                if (events := await self._outcome_of(write)) is not None:
                    self._repeats[key] += 1
                    return await self._publish_events(events)
                self._unknown_writes.append(write)
            return self._fail(step, owner, api_errors.problem_from(error, step))
        self._repeats[key] += 1
        # Whatever was still on its way there now fails its precondition.
        self._unknown_writes = [
            invalidate for invalidate in self._unknown_writes if invalidate.ref != step.ref
        ]
        now = rfc3339(time.time(), "milliseconds")
        return await self._publish_events(
            replace(event, time=now) for event in audit_intents.events_of_write(write, result)
        )

    def _fail(self, step: Step, owner: Snapshot | None, problem: Problem) -> None:
        planner.record_failure(self._state, step, owner, problem, time.time())

    async def _publish_events(self, events: Iterable[Event]) -> None:
        for event in events:
            await self._outbox.publish(event, self._state.cluster)
            audit_intents.remember(self._state, event)
            await self._event_limit.count(event)


def with_digest(entry: Entry, observed: ObservedState, sources: dict[str, Source]) -> Entry:
    """It counts the same objects as the watcher's `Index.digest`. With nothing left, there is no digest."""
    owner, state = entry.owner, entry.state
    assert owner
    indexed = {
        seen.ref
        for seen in map(observed.peek, (owner, *observed.marked))
        if seen and owner in indexed_owners(seen, observed.installation, sources)
    }
    if not (indexed or entry.pending_writes or entry.requeue_at) and state == JournalState():
        return entry
    dependencies = {*state.dependencies, *(state.objects - indexed), *observed.states} - {EVERY_NAMESPACE}
    dependencies.update(
        signing_keys_of(token.account.cluster) for token in state.tokens.values() if token.key_id
    )
    if owner.namespace:
        dependencies.add(owner.its_namespace)
    terms = 0
    for ref in indexed | dependencies:
        terms ^= observed.states.get(ref) or digest.term_of(observed.peek(ref))
    return replace(entry, digest=digest.as_text(terms), depends_on=frozenset(dependencies))
