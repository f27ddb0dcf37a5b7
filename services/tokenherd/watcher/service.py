"""The watcher: it reads the cluster and writes only to the bus."""

from functools import partial

import anyio
import structlog

from tokenherd.bus.connection import Bus
from tokenherd.bus.sessions import in_sessions
from tokenherd.kube.cluster import Cluster
from tokenherd.model.kinds import MANAGED, MANAGED_TOKEN, NAMESPACE, SECRET
from tokenherd.model.refs import LOCAL
from tokenherd.runtime import Runtime
from tokenherd.telemetry.metrics import at_each_scrape
from tokenherd.telemetry.watches import silences
from tokenherd.watcher.feed import Feed
from tokenherd.watcher.keys import follow_keys
from tokenherd.watcher.mirror import Mirror
from tokenherd.watcher.overdue import hurry_the_overdue
from tokenherd.watcher.publisher import Publisher
from tokenherd.watcher.restoring import restore

log = structlog.get_logger(service="watcher")


async def watch(runtime: Runtime) -> None:
    with at_each_scrape(silences):
        await in_sessions("watcher", runtime.settings, runtime.health, partial(_session, runtime))


async def _session(runtime: Runtime, bus: Bus) -> None:
    restored = await restore(bus, partial(Mirror, runtime.installation, runtime.sources))
    publisher, fleet = Publisher(bus, runtime, restored), runtime.fleet
    owner_kinds = [source.kind for source in runtime.sources.values()]
    # Only ManagedTokens have Secrets, so no other source needs the right to list those.
    kinds = [kind for kind in (NAMESPACE, *MANAGED) if kind is not SECRET or MANAGED_TOKEN in owner_kinds]
    feeds = [
        Feed(runtime.home, kind, publisher, runtime.health) for kind in dict.fromkeys((*kinds, *owner_kinds))
    ]

    async def follow_remote(cluster: Cluster) -> None:
        remote_feeds = [Feed(cluster, kind, publisher, runtime.health) for kind in kinds]
        async with anyio.create_task_group() as tasks:
            for feed in remote_feeds:
                tasks.start_soon(feed.follow)
            await follow_keys(cluster, publisher, remote_feeds[0])

    async def wake_everyone() -> int:
        # What has owners is kept, so that it is cleaned up if its cluster comes back.
        await publisher.bury(publisher.mirror.ownerless_beyond({LOCAL, *fleet.remotes}))
        log.info("watching", owners=(owners := await publisher.wake_everyone()))
        return owners

    async def wake_those_on(clusters: set[str]) -> int:
        owners = await publisher.wake_those_on(clusters)
        log.info("listed other clusters", clusters=sorted(clusters), owners=owners)
        return owners

    await publisher.listen_for_receipts()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(publisher.publish_for_ever)
        tasks.start_soon(publisher.reminders.remind_for_ever)
        for feed in feeds:
            tasks.start_soon(feed.follow)
        for feed in feeds:
            await feed.listed.wait()
        await fleet.loaded.wait()
        if MANAGED_TOKEN in owner_kinds:
            tasks.start_soon(fleet.for_each_remote, follow_remote)
            tasks.start_soon(follow_keys, runtime.home, publisher, feeds[0])
        with at_each_scrape(publisher.metrics):
            tasks.start_soon(hurry_the_overdue, bus, publisher.tokens, publisher.hurry)
            await publisher.rounds.for_ever(wake_everyone, wake_those_on)
