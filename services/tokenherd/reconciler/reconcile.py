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
from tokenherd.model.journal import Entry, Intent, Memory
from tokenherd.model.kinds import KINDS, MANAGED, can_exist, signing_keys_of
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref, is_dns_label
from tokenherd.model.text import versioned_json
from tokenherd.model.text.times import rfc3339
from tokenherd.planning import audit_intents, planner
from tokenherd.planning.context import Inputs
from tokenherd.planning.desired import Source
from tokenherd.planning.observed import EVERY_NAMESPACE, World
from tokenherd.planning.planner import Plan, plan
from tokenherd.planning.steps import Step, Write
from tokenherd.reconciler import api_errors
from tokenherd.reconciler.audit_outbox import Outbox
from tokenherd.reconciler.cluster_health import Visit
from tokenherd.reconciler.journal import Busy, Journal
from tokenherd.reconciler.reader import Lookups, Reader
from tokenherd.reconciler.writer import Writer
from tokenherd.runtime import Runtime
from tokenherd.sources import indexed_owners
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
        entry = Entry(versioned_json.FORMAT, "done", memory, intents=doubts, owner=owner)
        entry = replace(entry, requeue_at=min(filter(None, dues), default=None))
        self._world.states.update(self._visit.states)
        return with_digest(entry, self._world, self._runtime.sources)

    async def _settle(self) -> None:
        entry = self._journal.entry
        await self._tell(filter(audit_intents.is_well_formed, entry.findings))
        for intent in entry.intents:
            if all(map(audit_intents.is_well_formed, intent.events)):
                events = await self._outcome_of(intent)
                may_yet_land = self._began < intent.until < self._began + audit_intents.LATEST_LANDING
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
        return None if intent.ref.cluster in self._world.obstacles else audit_intents.settle(intent, live)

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
        findings = tuple(audit_intents.event_for(notice, inputs, traceparent) for notice in planned.findings)
        intents = audit_intents.as_many_as_fit(
            audit_intents.intent_for(step, inputs, traceparent) for step in planned.steps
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
        key, world = planner.step_key(step), self._world
        is_cut_off = step.ref.cluster != LOCAL and step.ref.cluster in world.obstacles
        if is_cut_off or (isinstance(step, Write) and step.after in world.doubted):
            return None
        if self._repeats[key] >= MOST_REPEATS or self._lost_races[key] >= MOST_LOST_RACES:
            return self._fail(step, owner, api_errors.contested(step))
        try:
            result = await writer.apply(step)
        except api_errors.Obstructed as error:
            return world.obstruct(error.cluster, error.problem)
        except KubeError as error:
            if stale := api_errors.proves_stale(error, step):
                self._world.doubt(stale)
                await anyio.sleep(random.uniform(0, 0.01 * self._lost_races[key]))
                self._lost_races[key] += 1
                return None
            if api_errors.may_have_landed(error):
                if (events := await self._outcome_of(intent)) is not None:
                    self._repeats[key] += 1
                    return await self._tell(events)
                self._doubts.append(intent)
            return self._fail(step, owner, api_errors.problem_from(error, step))
        self._repeats[key] += 1
        # Whatever was still on its way there now fails its precondition.
        self._doubts = [doubt for doubt in self._doubts if doubt.ref != step.ref]
        now = rfc3339(time.time(), "milliseconds")
        return await self._tell(
            replace(event, time=now) for event in audit_intents.events_of_write(intent, result)
        )

    def _fail(self, step: Step, owner: Snapshot | None, problem: Problem) -> None:
        planner.record_failure(self._memory, step, owner, problem, time.time())

    async def _tell(self, events: Iterable[Event]) -> None:
        for event in events:
            await self._outbox.tell(event, self._memory.cluster)
            audit_intents.remember(self._memory, event)
            await self._event_limit.count(event)


def with_digest(entry: Entry, world: World, sources: dict[str, Source]) -> Entry:
    """It counts the same objects as the watcher's `Index.digest`. With nothing left, there is no digest."""
    owner, memory = entry.owner, entry.memory
    assert owner
    indexed = {
        seen.ref
        for seen in map(world.peek, (owner, *world.marked))
        if seen and owner in indexed_owners(seen, world.installation, sources)
    }
    if not (indexed or entry.intents or entry.requeue_at) and memory == Memory():
        return entry
    dependencies = {*memory.needs, *(memory.objects - indexed), *world.states} - {EVERY_NAMESPACE}
    dependencies.update(
        signing_keys_of(token.account.cluster) for token in memory.tokens.values() if token.key_id
    )
    if owner.namespace:
        dependencies.add(owner.its_namespace)
    terms = 0
    for ref in indexed | dependencies:
        terms ^= world.states.get(ref) or digest.term_of(world.peek(ref))
    return replace(entry, digest=digest.as_text(terms), dependencies=frozenset(dependencies))
