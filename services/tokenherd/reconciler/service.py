"""The reconciler: a router and workers. It keeps nothing that the bus or the cluster does not have."""

from functools import partial
from typing import NoReturn

import anyio
import structlog

from tokenherd.bus import view
from tokenherd.bus.connection import Bus
from tokenherd.bus.consuming import serve
from tokenherd.bus.sessions import in_sessions
from tokenherd.bus.streams import CHANGES, WORK
from tokenherd.bus.work import Lane
from tokenherd.kube.errors import KubeError
from tokenherd.reconciler.reach import Reach
from tokenherd.reconciler.rewiring import follow_clusters
from tokenherd.reconciler.router import route
from tokenherd.reconciler.worker import Worker
from tokenherd.runtime import Runtime
from tokenherd.telemetry.health import Dependency

ROUTER_SLOTS = 64
LANE_SLOTS = {Lane.URGENT: 16, Lane.BULK: 16}
PING_SECONDS = 0.5

log = structlog.get_logger(service="reconciler")


async def reconcile(runtime: Runtime) -> None:
    server = runtime.health.dependency("reconciler", "the API server")
    reachable, reach = anyio.Event(), Reach(runtime)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_ping_while_down, runtime, server, reachable)
        tasks.start_soon(runtime.fleet.for_each_remote, reach.probe)
        session = partial(_session, runtime, server, reachable, reach)
        await in_sessions("reconciler", runtime.settings, runtime.health, session)


async def _ping_while_down(runtime: Runtime, server: Dependency, reachable: anyio.Event) -> NoReturn:
    while True:
        if server.trouble:
            try:
                await runtime.home.ping()
            except KubeError as error:
                server.down(error)
            else:
                server.up()
                reachable.set()
        await anyio.sleep(PING_SECONDS)


async def _session(
    runtime: Runtime, server: Dependency, reachable: anyio.Event, reach: Reach, bus: Bus
) -> None:
    await reachable.wait()
    await runtime.fleet.loaded.wait()
    worker, consume = (
        Worker(runtime, bus, server, reach),
        partial(serve, bus, ack_wait=runtime.settings.claim),
    )
    async with anyio.create_task_group() as tasks:
        router = partial(route, runtime, bus)
        tasks.start_soon(partial(consume, CHANGES, "router", view.OBJECTS + ">", router, slots=ROUTER_SLOTS))
        for lane, slots in LANE_SLOTS.items():
            tasks.start_soon(
                partial(consume, WORK, lane.value, lane.prefix + ">", worker.handle, slots=slots)
            )
        tasks.start_soon(follow_clusters, reach, bus)
        if runtime.settings.no_guard:
            log.warning("--no-guard: whoever can write an owner can get any token or role")
        log.info("reconciling", sources=list(runtime.settings.sources))
