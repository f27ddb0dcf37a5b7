"""Turning a message into a pass, and the pass's outcome into an ack or a timer."""

import random
import time
from collections.abc import Callable
from functools import partial

import anyio
import structlog
from nats.aio.msg import Msg
from opentelemetry import trace
from opentelemetry.context import Context

from tokenherd.bus.connection import Bus, BusError
from tokenherd.bus.consuming import again_in, finish, still_working
from tokenherd.bus.work import Lane, noticed_at, owner_in
from tokenherd.kube.cluster import NotServed
from tokenherd.kube.errors import KubeError, Unreachable
from tokenherd.model.refs import Ref
from tokenherd.reconciler.journal import Busy, Journal
from tokenherd.reconciler.passes import Pass
from tokenherd.reconciler.reach import STALL_SECONDS, Crowded, Reach, Visit
from tokenherd.reconciler.reading import Lookups
from tokenherd.runtime import Runtime
from tokenherd.telemetry import metrics
from tokenherd.telemetry.health import Dependency
from tokenherd.telemetry.repairs import timing_repairs
from tokenherd.telemetry.traces import context_from

SOURCE_RECHECK = 60
LONGEST_RETRY = 10
LONGEST_TIMER = 86400
TRACE_LIFETIME = 60  # A message older than this is a timer, and starts a trace of its own.

log = structlog.get_logger(service="reconciler")


class Worker:
    def __init__(self, runtime: Runtime, bus: Bus, server: Dependency, reach: Reach) -> None:
        self._runtime, self._bus, self._server = runtime, bus, server
        self._reach = reach
        self._lookups = Lookups(runtime, bus)
        self._passes: dict[Ref, anyio.Event] = {}

    async def handle(self, message: Msg, step_aside: Callable[[], None]) -> None:
        owner = owner_in(message)
        if owner is None:
            log.warning("dropped a message that names no owner", subject=message.subject)
            return await finish(message)
        if owner.kind not in self._runtime.sources:
            # Its source is off here. It may be on in another replica, or later.
            return await again_in(message, SOURCE_RECHECK)
        # The journal would keep two passes apart too, but only by making one of them poll.
        while running := self._passes.get(owner):
            with anyio.move_on_after(STALL_SECONDS) as waiting:
                await running.wait()
            if waiting.cancelled_caught:
                return await again_in(message, STALL_SECONDS)
        self._passes[owner] = anyio.Event()
        urgent = message.subject.startswith(Lane.URGENT.prefix)
        visit = Visit(self._reach, step_aside, urgent=urgent)
        try:
            delay = await self._traced(owner, message, visit)
        finally:
            self._passes.pop(owner).set()
        return await (finish(message) if delay is None else again_in(message, delay))

    async def _traced(self, owner: Ref, message: Msg, visit: Visit) -> float | None:
        fresh = time.time() - message.metadata.timestamp.timestamp() < TRACE_LIFETIME
        with (
            self._runtime.tracer.start_as_current_span(
                f"reconcile {owner.kind}",
                context_from(message.headers) if fresh else Context(),
                trace.SpanKind.CONSUMER,
                {"tokenherd.owner": owner.key},
                record_exception=False,
            ) as span,
            structlog.contextvars.bound_contextvars(owner=str(owner)),
            timing_repairs(noticed_at(message) if fresh or message.metadata.num_delivered == 1 else None),
        ):
            began = time.monotonic()
            result, delay = await self._attempt(owner, message, visit)
            span.set_attribute("tokenherd.result", result)
            if result == "failed":
                span.set_status(trace.StatusCode.ERROR)
            metrics.PASSES.labels(result).observe(time.monotonic() - began)
            log.debug("pass", result=result, next_in=delay)
        return delay

    async def _attempt(self, owner: Ref, message: Msg, visit: Visit) -> tuple[str, float | None]:
        journal = Journal(self._bus, owner, self._runtime.settings.claim, partial(still_working, message))
        one_pass = Pass(self._runtime, self._bus, self._lookups, visit, journal, owner)
        try:
            due = await one_pass.run()
        except Busy as busy:
            return "busy", busy.retry_in
        except Crowded:
            return "waiting", random.uniform(1, 3)
        except NotServed as error:
            log.debug("nothing is done without the owner's API", why=str(error))
            return "waiting", SOURCE_RECHECK
        except Unreachable as error:
            self._server.down(error)
        except KubeError as error:
            log.warning("the pass failed, and is tried again", why=str(error))
        except BusError:
            raise
        except Exception:
            log.exception("the pass failed unexpectedly, and is tried again")
        else:
            if visit.is_outdated:  # It may have delivered an address or a CA that has just been replaced.
                return "done", 0
            return "done", None if due is None else min(due - time.time(), LONGEST_TIMER)
        return "failed", min(0.25 * 2 ** min(message.metadata.num_delivered, 8), LONGEST_RETRY)
