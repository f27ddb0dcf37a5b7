"""The reconciler: workers for each queue. It keeps nothing that the bus or the cluster does not have."""

from functools import partial
from typing import NoReturn

import anyio
import structlog

from tokenherd.bus.connection import Bus
from tokenherd.bus.consumers import serve
from tokenherd.bus.reconnect import stay_connected
from tokenherd.bus.work_queue import Queue
from tokenherd.kube.errors import KubeError
from tokenherd.reconciler.cluster_health import ClusterHealth
from tokenherd.reconciler.concurrency_limits import AdaptiveConcurrency
from tokenherd.reconciler.lookups.answer import Lookups
from tokenherd.reconciler.states import StatePublisher
from tokenherd.reconciler.worker import Worker
from tokenherd.runtime import Runtime
from tokenherd.telemetry import metrics
from tokenherd.telemetry.health import Dependency

PING_SECONDS = 0.5

log = structlog.get_logger(service="reconciler")


async def reconcile(runtime: Runtime) -> None:
    server = runtime.health.dependency("reconciler", "the API server")
    reachable, health, limits = anyio.Event(), ClusterHealth(runtime), AdaptiveConcurrency()
    runtime.local.transport.on_throttled = limits.slow_down

    async def work(bus: Bus) -> None:
        await reachable.wait()
        await runtime.clusters.loaded.wait()
        lookups = Lookups(runtime, bus)
        worker = Worker(runtime, bus, lookups, health, limits)
        async with anyio.create_task_group() as tasks:
            for queue in Queue:
                handle, limit = partial(worker.handle, queue), partial(limits.limit, queue)
                tasks.start_soon(serve, bus, queue, handle, limit, runtime.settings.claim)
            tasks.start_soon(StatePublisher(runtime, bus, health, lookups.guard).run)
            if runtime.settings.no_guard:
                log.warning("--no-guard: whoever can write an owner can get any token or role")
            log.info("reconciling", sources=list(runtime.settings.sources))

    about = "The share of its full concurrency that this reconciler uses. It falls on 429."
    with metrics.at_each_scrape(lambda: [metrics.gauge("tokenherd_pace", about, "", {(): limits.share})]):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_ping_while_down, runtime, server, reachable)
            tasks.start_soon(runtime.clusters.for_each_remote, health.probe)
            await stay_connected("reconciler", runtime.settings, runtime.health, work)


async def _ping_while_down(runtime: Runtime, server: Dependency, reachable: anyio.Event) -> NoReturn:
    while True:
        if server.trouble:
            try:
                await runtime.local.ping()
            except KubeError as error:
                server.down(error)
            else:
                server.up()
                reachable.set()
        await anyio.sleep(PING_SECONDS)
