"""From a request to a reconcile, and from its outcome to an ack, a timer or a retry."""

import random
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import structlog
from nats.aio.msg import Msg
from opentelemetry import trace

from tokenherd.bus.connection import Bus, BusError, StoreFull
from tokenherd.bus.consumers import ack, in_progress, nak
from tokenherd.bus.reconnect import FULL_RETRY_SECONDS
from tokenherd.bus.work_queue import Queue, Request, request_in, set_timers
from tokenherd.kube.client import NotServed
from tokenherd.kube.errors import KubeError, Unreachable
from tokenherd.model.kinds import DEFINITION, KINDS
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.reconciler.clients import AtConcurrencyLimit, ClusterClients
from tokenherd.reconciler.cluster_health import ClusterHealth
from tokenherd.reconciler.concurrency_limits import AdaptiveConcurrency
from tokenherd.reconciler.journal import Busy, Journal
from tokenherd.reconciler.lookups.answer import Lookups
from tokenherd.reconciler.reconcile import Reconcile
from tokenherd.runtime import Runtime
from tokenherd.telemetry import metrics
from tokenherd.telemetry.repairs import timing_repairs
from tokenherd.telemetry.traces import context_from

SOURCE_RECHECK = 60
LONGEST_RETRY = 10
LONGEST_TIMER = 86400

log = structlog.get_logger(service="reconciler")


class Worker:
    def __init__(
        self, runtime: Runtime, bus: Bus, lookups: Lookups, health: ClusterHealth, limits: AdaptiveConcurrency
    ) -> None:
        self._runtime, self._bus, self._lookups = runtime, bus, lookups
        self._health, self._limits = health, limits
        self._server = runtime.health.dependency("reconciler", "the API server")
        self._running: set[Ref] = set()

    async def handle(self, queue: Queue, message: Msg, release_slot: Callable[[], None]) -> None:
        request = request_in(message)
        if request is None:
            log.warning("dropped a message that names no owner", subject=message.subject)
            return await ack(message)
        if request.owner.kind not in self._runtime.sources:
            # Its source is off here. It may be on in another replica, or later.
            return await nak(message, SOURCE_RECHECK)
        if request.owner in self._running:
            return await nak(message, _backoff(message, 0.01, 1))
        self._running.add(request.owner)
        try:
            with ExitStack() as as_priority:
                if queue is Queue.PRIORITY:
                    as_priority.enter_context(self._limits.running_priority_work())

                def on_stall() -> None:
                    as_priority.close()
                    release_slot()

                delay = await self._serve(queue, request, message, on_stall)
        except Busy as busy:
            delay = busy.retry_in
        except NotServed as error:
            log.debug("nothing is done without the owner's API", why=str(error))
            # The return of a CRD is a change. But a server that is starting may only not serve it yet.
            delay = None if await self._has_no_crd(request.owner) else _backoff(message, 0.5, LONGEST_RETRY)
        except StoreFull as refusal:
            self._bus.found_full(refusal)
            delay = FULL_RETRY_SECONDS
        finally:
            self._running.remove(request.owner)
        return await (ack(message) if delay is None else nak(message, delay))

    async def _has_no_crd(self, owner: Ref) -> bool:
        kind = KINDS[owner.kind]
        with suppress(KubeError):
            return kind.custom and not await self._runtime.local.get(
                Ref(LOCAL, DEFINITION.name, "", kind.definition)
            )
        return False

    async def _serve(
        self, queue: Queue, request: Request, message: Msg, release_slot: Callable[[], None]
    ) -> float | None:
        """Returns when the message is to come again, if ever."""
        journal = Journal(
            self._bus, request.owner, self._runtime.settings.claim, partial(in_progress, message)
        )
        await journal.open()
        is_timer, had_timer = queue is Queue.TIMER, journal.entry.requeue_at
        if not journal.has_reconciled(None if is_timer else request.digest):
            clients = ClusterClients(self._health, self._limits, release_slot, queue)
            if (retry_in := await self._reconcile(request, message, journal, clients)) is not None:
                return retry_in
        elif not is_timer:
            metrics.SKIPPED.inc()
        requeue_at = journal.entry.requeue_at
        if is_timer:
            return None if requeue_at is None else min(requeue_at - time.time(), LONGEST_TIMER)
        if requeue_at or had_timer:
            # Also after a skip: the worker that wrote the entry may have died before it came here.
            await set_timers(self._bus, [request.owner])
        return None

    async def _reconcile(
        self, request: Request, message: Msg, journal: Journal, clients: ClusterClients
    ) -> float | None:
        """Returns when to retry, if it could not be finished."""
        owner, began, result = request.owner, time.monotonic(), "busy"
        with (
            self._runtime.tracer.start_as_current_span(
                f"reconcile {owner.kind}",
                context_from(message.headers),
                trace.SpanKind.CONSUMER,
                {"tokenherd.owner": owner.key},
                record_exception=False,
                set_status_on_exception=False,
            ) as span,
            structlog.contextvars.bound_contextvars(owner=str(owner)),
            timing_repairs(request.noticed),
        ):
            try:
                one = Reconcile(self._runtime, self._bus, self._lookups, clients, journal, request)
                result, retry_in = await self._attempt(one, message)
                return retry_in
            finally:
                span.set_attribute("tokenherd.result", result)
                if result == "failed":
                    span.set_status(trace.StatusCode.ERROR)
                metrics.RECONCILES.labels(result).observe(time.monotonic() - began)
                log.debug("reconcile", result=result, cause=str(request.cause))

    async def _attempt(self, one: Reconcile, message: Msg) -> tuple[str, float | None]:
        try:
            await one.run()
        except (Busy, BusError, NotServed):
            raise
        except AtConcurrencyLimit:
            return "waiting", random.uniform(1, 3)
        except Unreachable as error:
            self._server.down(error)
        except KubeError as error:
            log.warning("the reconcile failed, and is tried again", why=str(error))
        except Exception:
            log.exception("the reconcile failed unexpectedly, and is tried again")
        else:
            return "done", None
        return "failed", _backoff(message, 0.5, LONGEST_RETRY)


def _backoff(message: Msg, first: float, longest: float) -> float:
    return min(first * (1 << min(message.metadata.num_delivered - 1, 16)), longest)
