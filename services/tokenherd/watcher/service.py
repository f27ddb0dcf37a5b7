"""The watcher: it reads the cluster and writes only to the bus."""

from functools import partial

import anyio
import structlog

from tokenherd.bus.connection import Bus
from tokenherd.bus.sessions import in_sessions
from tokenherd.model.kinds import MANAGED, NAMESPACE
from tokenherd.runtime import Runtime
from tokenherd.watcher.feed import RELIST_SECONDS, Feed
from tokenherd.watcher.mirror import Mirror

log = structlog.get_logger(service="watcher")


async def watch(runtime: Runtime) -> None:
    await in_sessions("watcher", runtime.settings, runtime.health, partial(_session, runtime))


async def _session(runtime: Runtime, bus: Bus) -> None:
    dependency = partial(runtime.health.dependency, "watcher")
    kinds = dict.fromkeys((NAMESPACE, *MANAGED, *(source.KIND for source in runtime.sources.values())))
    mirror = Mirror(bus, runtime)
    feeds = [
        Feed(
            runtime.home, kind, mirror, dependency("the API server"), dependency(f"the list of {kind.plural}")
        )
        for kind in kinds
    ]
    await mirror.load()
    async with anyio.create_task_group() as tasks:
        for feed in feeds:
            tasks.start_soon(feed.follow)
        for feed in feeds:
            await feed.listed.wait()
        while True:
            log.info("watching", owners=await mirror.wake_everyone())
            await anyio.sleep(RELIST_SECONDS)
