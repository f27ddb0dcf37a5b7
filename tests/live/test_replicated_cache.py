"""With replicas, a direct get can answer from before the change that woke a worker."""

import anyio

from tests.chaos.nats_cluster import NatsCluster
from tests.support.waiting import eventually
from tokenherd.bus import cache
from tokenherd.bus.connection import BusError, connect
from tokenherd.bus.streams import ensure_streams
from tokenherd.model.objects import Change
from tokenherd.model.refs import Ref
from tokenherd.model.settings import Settings

REF, ABSENT = (Ref("local", "Role", "ci", name) for name in ("app", "absent"))


def test_a_replicated_view_is_read_through_its_leader(tools):
    async def read_back(url):
        asked = []

        async def overhear(message):
            asked.append(message.subject.split(".")[2])

        try:
            async with connect(url, "test") as bus:
                await ensure_streams(bus, Settings(stream_replicas=3))
                await bus.publish(cache.object_subject(REF), cache.encode_tombstone(REF, ""))
                listener = await bus.client.subscribe("$JS.API.>", cb=overhear)
                changes = await cache.read_objects(bus, [REF, ABSENT])
                await listener.drain()
        except BusError as error:
            raise AssertionError(error) from error
        return changes, asked

    with NatsCluster(tools.nats_server) as nats:
        changes, asked = eventually(lambda: anyio.run(read_back, nats.url), "the cluster to form")

    assert (changes, asked) == ([Change(1, REF), None], ["STREAM"] * 2)
