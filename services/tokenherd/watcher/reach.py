"""Giving up a cluster that this watcher cannot reach and another can.

One that nobody reaches stays where it is, since a move would only cost its lists.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress

import anyio
import structlog
from nats.aio.msg import Msg

from tokenherd.bus.connection import Bus, BusError
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import KubeError
from tokenherd.model.refs import LOCAL
from tokenherd.runtime import Runtime
from tokenherd.watcher.leases import Deposed, LeaseHolder
from tokenherd.watcher.list_watch import ListWatch, server_of

WHO_REACHES = "tokenherd.watchers.reaches"  # No stream keeps it. The body is a cluster's name.
CHECK_SECONDS = 2

log = structlog.get_logger(service="watcher")


class Reach:
    def __init__(self, runtime: Runtime, bus: Bus, leases: LeaseHolder, given_up: set[str]) -> None:
        self._runtime, self._bus, self._leases, self._given_up = runtime, bus, leases, given_up

    async def answer(self) -> None:
        """It replies only if it reaches the cluster, and tries each once at a time whoever asks."""
        questions, trying = asyncio.Queue[Msg](), set[str]()

        async def reply(cluster: Cluster, inbox: str) -> None:
            if not await _trouble_with(cluster):
                await self._bus.notify(inbox)
            trying.remove(cluster.name)

        await self._bus.subscribe(WHO_REACHES, questions.put_nowait)
        async with anyio.create_task_group() as tasks:
            while True:
                question = await questions.get()
                cluster = self._runtime.clusters.get(question.data.decode(errors="replace"))
                if cluster and question.reply and cluster.name not in trying:
                    trying.add(cluster.name)
                    tasks.start_soon(reply, cluster, question.reply)

    async def give_up_if_cut_off(self, cluster: Cluster, watches: Collection[ListWatch]) -> None:
        while True:
            await anyio.sleep(CHECK_SECONDS)
            in_doubt = len(self._leases.record.watchers) > 1 and any(each.is_failing for each in watches)
            if in_doubt and await self._only_others_reach(cluster):
                break
        log.warning("another watcher reaches a cluster that this one cannot", cluster=cluster.name)
        self._given_up.add(cluster.name)
        if cluster.name == LOCAL:
            raise Deposed("this watcher has left the local cluster to another")
        self._leases.check_now()

    async def regain(self, cluster: Cluster) -> None:
        """Returns once this watcher may be given the cluster."""
        if cluster.name in self._given_up:
            server = server_of(cluster, self._runtime.health)
            while trouble := await _trouble_with(cluster):
                server.down(trouble)
                await anyio.sleep(CHECK_SECONDS)
            server.up()
            self._given_up.discard(cluster.name)

    async def _only_others_reach(self, cluster: Cluster) -> bool:
        """It tries again after the other's answer, since an outage for all may just have ended."""
        if await _trouble_with(cluster):
            with suppress(BusError):
                await (await self._bus.send(WHO_REACHES, cluster.name.encode())).reply()
                return bool(await _trouble_with(cluster))
        return False


async def _trouble_with(cluster: Cluster) -> KubeError | None:
    try:
        await cluster.ping()
    except KubeError as error:
        return error
    return None
