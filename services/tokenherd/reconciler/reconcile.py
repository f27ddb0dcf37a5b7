"""One reconcile of one owner: recover from a crash, then plan and apply until nothing is left to do."""

import copy
import random
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import filterfalse

import anyio
from msgspec.structs import replace

from tokenherd.bus import cache
from tokenherd.bus.connection import Bus, BusError
from tokenherd.bus.work_queue import Request
from tokenherd.kube.errors import KubeError
from tokenherd.kube.http.clock import ClockSteps
from tokenherd.model.bus import digest
from tokenherd.model.bus.journal import Entry, JournalState, PendingWrite
from tokenherd.model.events.reasons import Problem
from tokenherd.model.events.types import Event
from tokenherd.model.kinds import KINDS, OWNED, can_exist, signing_keys_of
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref, is_dns_label
from tokenherd.model.text import versioned_json
from tokenherd.model.text.times import rfc3339
from tokenherd.planning import retries
from tokenherd.planning.audit import write_ahead
from tokenherd.planning.context import Inputs
from tokenherd.planning.observed import ObservedState, is_list
from tokenherd.planning.planner import Plan, plan
from tokenherd.planning.steps import Step, Write
from tokenherd.reconciler import api_errors
from tokenherd.reconciler.audit_outbox import Outbox
from tokenherd.reconciler.clients import ClusterClients
from tokenherd.reconciler.journal import Busy, Journal
from tokenherd.reconciler.lookups.answer import Lookups
from tokenherd.reconciler.reader import Reader
from tokenherd.reconciler.writer import Writer
from tokenherd.runtime import Runtime
from tokenherd.sources import indexed_owners
from tokenherd.telemetry.traces import current_traceparent

# Past these, something else is fighting over the object.
MOST_LOST_RACES = 12
MOST_REPEATS = 3
LATE_SECONDS = 10  # From the change. A usual repair takes a hundredth of that.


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
        self._observed.limits = runtime.settings.limits
        self._state = copy.copy(journal.entry.state)
        self._reader = Reader(bus, clients, lookups, self._observed, self._owner, self._state, journal.renew)
        self._outbox, self._event_limit = Outbox(runtime, bus), lookups.event_limit
        self._began, was_interrupted = time.time(), journal.entry.phase == "planned"
        self._late_from = 0 if was_interrupted else (request.noticed or self._began) + LATE_SECONDS
        self._clock = ClockSteps()
        self._unknown_writes: list[PendingWrite] = []  # They got no answer, and may yet land.
        self._lost_races: defaultdict[str, int] = defaultdict(int)
        self._repeats: defaultdict[str, int] = defaultdict(int)

    async def run(self) -> None:
        """The journal is open. Its entry afterwards says when the owner is next due."""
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
        """It tells the watcher which state was reconciled, and what the owner depends on."""
        owner, state, observed = self._owner, final.state, self._observed
        unknown = tuple(self._unknown_writes)
        times = (final.due, *(write.until for write in unknown if write.until > self._began))
        requeue_at = min(filter(None, times), default=None)
        entry = Entry(
            versioned_json.FORMAT, "done", state, pending_writes=unknown, digest="", requeue_at=requeue_at
        )
        # These are the objects that the watcher's `Index.digest` counts.
        indexed = {
            seen.ref
            for seen in map(observed.peek, (owner, *observed.marked))
            if seen and owner in indexed_owners(seen, observed.installation, self._runtime.sources)
        }
        if not (indexed or unknown or requeue_at) and state == JournalState():
            return entry
        states = observed.states | self._clients.states
        dependencies = {*filterfalse(is_list, state.dependencies), *(state.objects - indexed), *states}
        dependencies.update(
            signing_keys_of(each.account.cluster) for each in state.tokens.values() if each.key_id
        )
        if owner.namespace:
            dependencies.add(owner.its_namespace)
        unavailable = frozenset(observed.unavailable) - {LOCAL}
        counted = (ref for ref in indexed | dependencies if ref.cluster not in unavailable)
        terms = (states.get(ref) or digest.term_of(observed.peek(ref)) for ref in counted)
        return replace(
            entry, digest=digest.of(terms), depends_on=frozenset(dependencies), unavailable=unavailable
        )

    async def _recover(self) -> None:
        """Publishes what an unfinished plan owes. Each object shows whether its write was made."""
        entry = self._journal.entry
        await self._publish_events(filter(write_ahead.is_well_formed, entry.observed_events))
        writes = [each for each in entry.pending_writes if all(map(write_ahead.is_well_formed, each.events))]
        await self._read_objects_of(writes)
        for write in writes:
            events = self._outcome_of(write)
            may_yet_land = self._began < write.until < self._began + write_ahead.LONGEST_WRITE_SECONDS
            if events is None and (may_yet_land or write.ref.cluster in self._observed.unavailable):
                self._unknown_writes.append(write)
            await self._publish_events(events or ())

    async def _read_objects_of(self, writes: Iterable[PendingWrite]) -> None:
        refs = {ref for write in writes for ref in (write.ref, *write.also)}
        self._observed.marked.update(filter(can_exist, refs))
        await self._reader.all_live(refs)

    def _outcome_of(self, write: PendingWrite) -> list[Event] | None:
        """Once its objects are read. None if the write was not made, or that cannot be seen now."""
        if write.ref.cluster in self._observed.unavailable:
            return None
        live = self._observed.peek(write.ref)
        if write.verb == "delete" and live and live.uid == write.uid:
            self._observed.pending_deletes.add(write.ref)
        return write_ahead.recovered_events(write, live)

    def _read_owned(self, owned: Iterable[Ref]) -> None:
        observed = self._observed
        held = self._state.objects.union(owned)
        observed.marked.update(ref for ref in held if can_exist(ref) and KINDS[ref.kind] in OWNED)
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
            await self._clients.wait_for_turn()
            await self._reader.complete()
            if self._clock.stepped():
                # What was read of the servers' clocks no longer holds, and tokens would seem to have expired.
                await self._journal.give_up()
                raise Busy
            inputs = Inputs(
                self._owner,
                observed,
                self._state,
                time.time(),
                self._began,
                plan_id,
                grace,
                self._cause,
                self._runtime.settings.owner_labels,
                time.time() > self._late_from,
            )
            try:
                planned = plan(source, inputs)
            except Exception:
                # The API server holds objects to their schemas. The bus does not.
                if observed.invalidate_cached():
                    continue
                raise
            if planned.lacks_only_live_reads:
                assumed = observed.cache_mismatches, observed.clock_offsets.copy()
                await self._reader.complete()
                if assumed == (observed.cache_mismatches, observed.clock_offsets):
                    return planned, inputs

    async def _apply_plan(self, planned: Plan, inputs: Inputs) -> None:
        """The outbox: each event is in the journal before its write, and is published after that succeeds."""
        trace = current_traceparent()
        events = tuple(write_ahead.event_for(each, inputs, trace) for each in planned.observed_events)
        writes = write_ahead.as_many_as_fit(
            write_ahead.pending_write_for(step, inputs, trace) for step in planned.steps
        )
        with_events = [write for write in writes if write.events]
        self._state = copy.copy(planned.state)
        if events or with_events or not self._journal.leased:
            await self._outbox.flush()
            await self._journal.plan(planned.state, events, (*self._unknown_writes, *with_events))
        await self._publish_events(events)
        writer = Writer(self._clients.at, self._observed, inputs.plan_id, self._journal.renew)
        for step, write in zip(planned.steps, writes, strict=False):
            await self._clients.wait_for_turn()
            await self._apply(writer, step, write, planned.owner)

    async def _apply(self, writer: Writer, step: Step, write: PendingWrite, owner: Snapshot | None) -> None:
        key, observed = retries.step_key(step), self._observed
        is_cut_off = step.ref.cluster != LOCAL and step.ref.cluster in observed.unavailable
        if is_cut_off or (isinstance(step, Write) and step.after in observed.invalidated):
            return None
        if self._repeats[key] >= MOST_REPEATS or self._lost_races[key] >= MOST_LOST_RACES:
            return self._fail(step, owner, api_errors.contested(step))
        await self._publish_late_writes(step)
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
                await self._read_objects_of([write])
                if (events := self._outcome_of(write)) is not None:
                    self._repeats[key] += 1
                    return await self._publish_events(events)
                self._unknown_writes.append(write)
            return self._fail(step, owner, api_errors.problem_from(error, step))
        self._repeats[key] += 1
        # Whatever was still on its way there now fails its precondition.
        self._unknown_writes = [other for other in self._unknown_writes if other.ref != step.ref]
        now = rfc3339(time.time(), "milliseconds")
        return await self._publish_events(
            replace(event, time=now) for event in write_ahead.events_of_write(write, result)
        )

    async def _publish_late_writes(self, step: Step) -> None:
        """One may have landed since the recovery looked, and this step would wipe out the sign of that."""
        for write in [each for each in self._unknown_writes if each.ref == step.ref]:
            if (events := write_ahead.recovered_events(write, step.seen)) is not None:
                await self._publish_events(events)
                self._unknown_writes.remove(write)

    def _fail(self, step: Step, owner: Snapshot | None, problem: Problem) -> None:
        retries.record_failure(self._state, step, owner, problem, time.time())

    async def _publish_events(self, events: Iterable[Event]) -> None:
        for event in events:
            await self._outbox.publish(event, self._state.cluster)
            write_ahead.remember(self._state, event)
            await self._event_limit.count(event)
