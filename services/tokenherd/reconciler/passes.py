"""One pass over one owner: settle what a crash left, then plan and apply until nothing is left to do."""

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
from tokenherd.model import stored
from tokenherd.model.events import Event
from tokenherd.model.journal import Entry, Intent, Memory
from tokenherd.model.kinds import KINDS, MANAGED, can_exist
from tokenherd.model.reasons import Problem
from tokenherd.model.refs import LOCAL, Ref, is_dns_label
from tokenherd.model.snapshot import Snapshot
from tokenherd.model.times import rfc3339
from tokenherd.planning import retries, settling
from tokenherd.planning.draft import Inputs
from tokenherd.planning.plan import Plan, plan
from tokenherd.planning.steps import Step, Write
from tokenherd.planning.world import World
from tokenherd.reconciler import refusals
from tokenherd.reconciler.dependencies import with_digest
from tokenherd.reconciler.journal import Busy, Journal
from tokenherd.reconciler.outbox import Outbox
from tokenherd.reconciler.reach import Visit
from tokenherd.reconciler.reading import Lookups, Reader
from tokenherd.reconciler.writing import Writer
from tokenherd.runtime import Runtime
from tokenherd.telemetry.traces import current_traceparent

# Past these, something else is fighting over the object.
MOST_LOST_RACES = 12
MOST_REPEATS = 3


class Pass:
    def __init__(
        self, runtime: Runtime, bus: Bus, lookups: Lookups, visit: Visit, journal: Journal, request: Request
    ) -> None:
        self._runtime, self._bus, self._visit, self._journal = runtime, bus, visit, journal
        self._owner, self._cause = request.owner, request.cause
        self._world = World(runtime.installation, visit.endpoint_of)
        self._reader = Reader(bus, visit, lookups, self._world, self._owner, journal.entry.memory.needs)
        self._outbox = Outbox(runtime, bus)
        self._event_limit = lookups.event_limit
        self._began = time.time()
        self._memory = Memory()
        self._doubts: list[Intent] = []
        self._lost_races: defaultdict[str, int] = defaultdict(int)
        self._repeats: defaultdict[str, int] = defaultdict(int)

    async def run(self) -> None:
        """The journal is open. Its entry afterwards says when the owner is next due."""
        self._memory = copy.copy(self._journal.entry.memory)
        if not is_dns_label(self._memory.cluster):  # It goes into a subject.
            self._memory.cluster = LOCAL
        try:
            await self._settle()
            self._look_around(await cache.read_owned(self._bus, self._owner))
            final = await self._work_through()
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
        owner, memory, doubts = self._owner, final.memory, tuple(self._doubts)
        dues = (final.due, *(doubt.until for doubt in doubts if doubt.until > self._began))
        entry = Entry(stored.FORMAT, "done", memory, intents=doubts, owner=owner)
        entry = replace(entry, requeue_at=min(filter(None, dues), default=None))
        self._world.states.update(self._visit.states)
        return with_digest(entry, self._world, self._runtime.sources)

    async def _settle(self) -> None:
        entry = self._journal.entry
        await self._tell(filter(settling.is_well_formed, entry.findings))
        for intent in entry.intents:
            if all(map(settling.is_well_formed, intent.events)):
                events = await self._outcome_of(intent)
                may_yet_land = self._began < intent.until < self._began + settling.LATEST_LANDING
                if events is None and (may_yet_land or intent.ref.cluster in self._world.obstacles):
                    self._doubts.append(intent)
                await self._tell(events or ())

    async def _outcome_of(self, intent: Intent) -> list[Event] | None:
        """None if the write was not made, or that cannot be seen now."""
        self._world.marked.update(filter(can_exist, (intent.ref, *intent.also)))
        for ref in intent.also:
            await self._reader.live(ref)
        live = await self._reader.live(intent.ref)
        if intent.verb == "delete" and live and live.uid == intent.uid:
            self._world.doomed.add(intent.ref)
        return None if intent.ref.cluster in self._world.obstacles else settling.settle(intent, live)

    def _look_around(self, owned: Iterable[Ref]) -> None:
        world = self._world
        held = self._memory.objects.union(owned)
        world.marked.update(ref for ref in held if can_exist(ref) and KINDS[ref.kind] in MANAGED)
        world.get_all((self._owner, self._owner.its_namespace, *world.marked))

    async def _work_through(self) -> Plan:
        """Returns the plan that has nothing left to do."""
        while True:
            planned, inputs = await self._plan()
            if not (planned.steps or planned.findings):
                return planned
            await self._carry_out(planned, inputs)

    async def _plan(self) -> tuple[Plan, Inputs]:
        world, source = self._world, self._runtime.sources[self._owner.kind]
        grace, plan_id = self._runtime.settings.restore_grace, secrets.token_hex(8)
        while True:
            await self._reader.complete()
            inputs = Inputs(
                self._owner, world, self._memory, time.time(), self._began, plan_id, grace, self._cause
            )
            try:
                planned = plan(source, inputs)
            except Exception:
                # The API server holds objects to their schemas. The bus does not.
                if world.doubt_the_view():
                    continue
                raise
            if planned.only_unconfirmed:
                surprises = world.surprises
                await self._reader.complete()
                if world.surprises == surprises:
                    return planned, inputs

    async def _carry_out(self, planned: Plan, inputs: Inputs) -> None:
        traceparent = current_traceparent()
        findings = tuple(settling.event_for(notice, inputs, traceparent) for notice in planned.findings)
        intents = settling.as_many_as_fit(
            settling.intent_for(step, inputs, traceparent) for step in planned.steps
        )
        owing = tuple(intent for intent in intents if intent.events)
        self._memory = copy.copy(planned.memory)
        await self._record(planned.memory, findings, owing)
        writer = Writer(self._visit.at, self._world, inputs.plan_id, self._journal.hold)
        for step, intent in zip(planned.steps, intents, strict=False):
            await self._apply(writer, step, intent, planned.owner)

    async def _record(self, memory: Memory, findings: tuple[Event, ...], owing: tuple[Intent, ...]) -> None:
        if findings or owing or not self._journal.claimed:
            await self._outbox.flush()
            await self._journal.plan(memory, findings, (*self._doubts, *owing))
        await self._tell(findings)

    async def _apply(self, writer: Writer, step: Step, intent: Intent, owner: Snapshot | None) -> None:
        key, world = retries.step_key(step), self._world
        is_cut_off = step.ref.cluster != LOCAL and step.ref.cluster in world.obstacles
        if is_cut_off or (isinstance(step, Write) and step.after in world.doubted):
            return None
        if self._repeats[key] >= MOST_REPEATS or self._lost_races[key] >= MOST_LOST_RACES:
            return self._fail(step, owner, refusals.contested(step))
        try:
            result = await writer.apply(step)
        except refusals.Obstructed as error:
            return world.obstruct(error.cluster, error.problem)
        except KubeError as error:
            if stale := refusals.proves_stale(error, step):
                self._world.doubt(stale)
                await anyio.sleep(random.uniform(0, 0.01 * self._lost_races[key]))
                self._lost_races[key] += 1
                return None
            if refusals.may_have_landed(error):
                if (events := await self._outcome_of(intent)) is not None:
                    self._repeats[key] += 1
                    return await self._tell(events)
                self._doubts.append(intent)
            return self._fail(step, owner, refusals.problem_from(error, step))
        self._repeats[key] += 1
        # Whatever was still on its way there now fails its precondition.
        self._doubts = [doubt for doubt in self._doubts if doubt.ref != step.ref]
        now = rfc3339(time.time(), "milliseconds")
        return await self._tell(
            replace(event, time=now) for event in settling.events_of_write(intent, result)
        )

    def _fail(self, step: Step, owner: Snapshot | None, problem: Problem) -> None:
        retries.record_failure(self._memory, step, owner, problem, time.time())

    async def _tell(self, events: Iterable[Event]) -> None:
        for event in events:
            await self._outbox.tell(event, self._memory.cluster)
            settling.remember(self._memory, event)
            await self._event_limit.count(event)
