"""Publishing what a reconcile did: on the audit stream, in the log, and as Kubernetes Events."""

import structlog
from msgspec.structs import replace
from opentelemetry.trace import SpanKind, get_current_span

from tokenherd.bus.audit_log.publish import send_event
from tokenherd.bus.connection import Ack, Bus, Sent
from tokenherd.kube import events as kube_events
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.model.events.text import narrate
from tokenherd.model.events.types import Event
from tokenherd.model.objects import Snapshot
from tokenherd.runtime import Runtime
from tokenherd.telemetry.repairs import count_event
from tokenherd.telemetry.traces import context_of, current_traceparent

# For one reconcile. That is room for the end of all of an owner's tokens. The audit stream has every event.
MOST_KUBERNETES_EVENTS = 16

log = structlog.get_logger(service="reconciler")


class Outbox:
    def __init__(self, runtime: Runtime, bus: Bus) -> None:
        self._runtime, self._bus = runtime, bus
        self._to_show: list[Event] = []
        self._last: Sent | None = None
        self._log = log.bind()
        self._traceparent, self._is_recorded = current_traceparent(), get_current_span().is_recording()

    async def publish(self, event: Event, cluster: str) -> None:
        """Does not wait until the event is stored. The next one does, so that they are stored in order."""
        await self.flush()
        is_notable = kube_events.is_worth_showing(event)
        # A routine event needs no span of its own: its write has one.
        if event.traceparent == self._traceparent and not (self._is_recorded and is_notable):
            await self._send(event, cluster)
        else:
            # After a crash, the event's trace is still that of the reconcile that planned it.
            parent, tracer = context_of(event.traceparent), self._runtime.tracer
            with tracer.start_as_current_span(f"audit {event.what}", parent, SpanKind.PRODUCER):
                await self._send(replace(event, traceparent=current_traceparent()), cluster)
        count_event(event)
        if is_notable:
            self._to_show.append(event)

    async def _send(self, event: Event, cluster: str) -> None:
        self._last, what = await send_event(self._bus, event, cluster), event.what
        say = self._log.warning if what in kube_events.WARNINGS else self._log.info
        say(what, reason=str(event.data.reason), message=narrate(event))

    async def flush(self) -> None:
        """Before the journal lets go of the events."""
        if self._last:
            await self._last.answer(Ack)
            self._last = None

    async def show_on(self, owner: Snapshot) -> None:
        """Best effort, and after the writes, so that a repair never waits for it."""
        tokens_first = sorted(self._to_show, key=lambda event: not event.what.startswith("token."))
        for event in sorted(tokens_first[:MOST_KUBERNETES_EVENTS], key=self._to_show.index):
            try:
                await kube_events.show(self._runtime.local, owner, event)
            except KubeError as error:
                if isinstance(error, ApiError) and error.status == 409:
                    continue
                log.warning("cannot write a Kubernetes Event", why=str(error))
                return
