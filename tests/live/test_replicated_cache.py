"""Reading from a NATS cluster, whose servers learn of a message or a consumer at different times."""

from contextlib import ExitStack

import anyio
import pytest

from tests.chaos.nats_cluster import NatsCluster
from tests.support.audit_logs import Collector
from tests.support.herd import Herd
from tests.support.waiting import eventually
from tokenherd.bus import cache
from tokenherd.bus.audit_log.replay import replay
from tokenherd.bus.connection import BusError, connect
from tokenherd.bus.consumers import scan
from tokenherd.bus.streams import AUDIT, ensure_streams, stream_info
from tokenherd.model.objects import Change
from tokenherd.model.refs import Ref
from tokenherd.model.settings import Settings

REF, ABSENT = (Ref("local", "Role", "ci", name) for name in ("app", "absent"))


def test_a_replicated_view_is_read_through_its_leader(tools):
    """A direct get can answer from before the change that woke a worker."""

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


@pytest.mark.slow
def test_a_consumer_that_was_just_made_on_another_server_can_be_read(tools):
    """About one first pull in a hundred finds no responders."""
    read = []

    async def fill(url):
        try:
            async with connect(url, "test") as bus:
                await ensure_streams(bus, Settings(stream_replicas=3))
                await bus.publish("tokenherd.audit.one", b"one", {"Nats-Msg-Id": "one"})
        except BusError as error:
            raise AssertionError(error) from error
        return True

    async def visit(message):
        read.append(message.data)

    async def read_often(url):
        for _ in range(300):
            async with connect(url, "test") as bus:
                await scan(bus, AUDIT, "tokenherd.audit.>", visit)
                await replay(bus, "tokenherd.audit.>", 1, read.append)

    with NatsCluster(tools.nats_server) as nats:
        eventually(lambda: anyio.run(fill, nats.url), "the cluster to form")
        eventually(lambda: anyio.run(is_replicated, nats.url), "every replica to have the message")
        anyio.run(read_often, nats.url)

    assert read == [b"one"] * 600


async def is_replicated(url):
    async with connect(url, "test") as bus:
        peers = (await stream_info(bus, AUDIT)).cluster.replicas
    return [peer.current and not peer.lag for peer in peers] == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize("service", ["scanner", "collector"])
def test_an_optional_service_that_comes_first_makes_the_streams_with_all_their_replicas(kube, service):
    """NATS can fail to add replicas to a stream that was just made with one, and never try again."""
    setting = {"TOKENHERD_STREAM_REPLICAS": "3"}
    with Herd(kube, nats=NatsCluster(kube.sandbox.tools.nats_server)) as herd, ExitStack() as stack:
        if service == "scanner":
            herd.launch(service, KUBECONFIG=kube.sandbox.kubeconfig, **setting)
        else:
            stack.enter_context(Collector(herd.folder / service, herd.nats.url, **setting))
        eventually(lambda: len(herd.bus.call(lambda js: js.streams_info())) >= 4, "the streams")

        assert {each.config.num_replicas for each in herd.bus.call(lambda js: js.streams_info())} == {3}
