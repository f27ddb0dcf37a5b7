"""An urgent pass asks for its owner before it has read the journal."""

import anyio
import pytest

from tests.support import upstream
from tests.support.herd import Herd
from tokenherd.bus import view
from tokenherd.bus.connection import all_stored, connect
from tokenherd.bus.streams import ensure_streams
from tokenherd.bus.work import Lane, Wake, wake_all
from tokenherd.model.journal import Memory
from tokenherd.model.refs import Ref
from tokenherd.model.settings import Settings
from tokenherd.model.snapshot import Change
from tokenherd.reconciler.journal import Journal

OWNER = Ref("local", "ManagedToken", "ci", "app")


async def make_a_pass(bus, cluster):
    journal = Journal(bus, OWNER, 15, anyio.lowlevel.checkpoint)
    await journal.open()
    await journal.done(Memory(cluster=cluster), (), tuple)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("before", "between", "believed"),
    [("ours", None, True), (None, None, False), ("ours", "theirs", False), ("ours", "ours", False)],
)
async def test_it_is_believed_only_if_no_pass_can_have_come_between(nats_server, before, between, believed):
    async with connect(nats_server.url, "ours") as ours, connect(nats_server.url, "theirs") as theirs:
        buses = {"ours": ours, "theirs": theirs}
        await ensure_streams(ours, Settings())
        if before:
            await make_a_pass(buses[before], "east")
        journal = Journal(ours, OWNER, 15, anyio.lowlevel.checkpoint)
        if between:
            await make_a_pass(buses[between], "west")

        await journal.open()

    assert journal.was_at_rest_before == believed


async def tell_of_the_deletion(url, ns, uid):
    tombstone = Change(1, Ref("local", "ServiceAccount", ns, "app-agent"), deleted_uid=uid)
    async with connect(url, "test") as bus:
        await all_stored([await view.send_change(bus, tombstone)])
        await wake_all(bus, [Wake(Ref("local", "ManagedClusterAddOn", ns, "app"), Lane.URGENT, "")])


def test_a_repair_reads_its_owner_once(kube, ns):
    kube.install_crd(upstream.addon_crd("v1beta1"))
    with Herd(kube, TOKENHERD_SOURCES="addon") as herd:
        herd.start()
        upstream.make_addon(kube, f"{ns}/app")
        herd.told(ns, "rolebinding.created")
        mark = herd.mark()
        # A watcher may see a write before the worker's receipt, and rightly ask for a second pass.
        herd.stop("watcher")
        uid = kube.uid("ServiceAccount", f"{ns}/app-agent")

        kube.delete("ServiceAccount", f"{ns}/app-agent")
        anyio.run(tell_of_the_deletion, herd.nats.url, ns, uid)

        herd.told(ns, "serviceaccount.replaced")
        herd.settle()
        reads = [request["objectRef"] for request in herd.requests(mark)[0] if request["verb"] == "get"]
    kube.remove_crd(upstream.ADDONS)
    assert [(read["resource"], read["name"]) for read in reads] == [("managedclusteraddons", "app")]
