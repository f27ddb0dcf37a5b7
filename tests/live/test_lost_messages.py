"""A watch that misses changes, and a bus that drops a wake or gives the watcher less than it holds."""

from functools import partial

import pytest

from tests.chaos.gateway import gateway_to
from tests.support.waiting import eventually
from tokenherd.bus import view
from tokenherd.bus.connection import all_stored, connect
from tokenherd.bus.streams import ensure_streams
from tokenherd.model.marks import Installation
from tokenherd.model.refs import Ref
from tokenherd.model.settings import Settings
from tokenherd.model.snapshot import Change, Snapshot
from tokenherd.watcher import restoring
from tokenherd.watcher.mirror import Mirror


@pytest.mark.parametrize("kind", ["ServiceAccount", "Secret"])
def test_what_came_and_went_between_two_lists_is_missed_by_no_owner(own_herd, kube, ns, kind):
    with gateway_to(kube.sandbox) as gateway:
        own_herd.start("watcher", KUBECONFIG=own_herd.kubeconfig("watcher", gateway.url, gateway.ca_pem))
        own_herd.start("reconciler")
        (watch,) = eventually(
            lambda: [w for w in gateway.watches.copy() if w.path == kube.path(kind)], "a watch"
        )
        watch.silent = True
        first = own_herd.ready(f"{ns}/app")
        own_herd.settle(unwatched=kind)
        if kind == "Secret":
            kube.delete_anchor(ns, first)
        kube.delete(kind, f"{ns}/app-token" if kind == "Secret" else f"{ns}/app")

        gateway.drop(watch)

        assert kube.accepts(own_herd.token(f"{ns}/app", other_than=first))


@pytest.mark.anyio
async def test_a_replica_that_has_as_many_messages_but_older_ones_is_not_believed(nats_server, monkeypatch):
    ref, scan = Ref("local", "Role", "ci", "app"), restoring.scan
    old = []

    async def keep(message):
        old.append(message)

    async def one_change_behind(_bus, _stream, _subjects, visit):
        monkeypatch.setattr(restoring, "scan", scan)
        await visit(old[0])

    async with connect(nats_server.url, "test") as bus:
        await ensure_streams(bus, Settings())
        await all_stored([await view.send_change(bus, Change(1, ref))])
        await scan(bus, "TOKENHERD_CHANGES", view.OBJECTS + ">", keep)
        await all_stored([await view.send_change(bus, Change(1, ref, Snapshot(ref, "uid", "2")))])
        monkeypatch.setattr(restoring, "scan", one_change_behind)

        restored = await restoring.restore(bus, partial(Mirror, Installation("default"), {}))

    assert restored.mirror.is_at(ref, "2")


def test_a_wake_that_is_never_delivered_is_repeated(own_herd, kube, ns):
    own_herd.start()
    first = own_herd.ready(f"{ns}/app")
    own_herd.settle()
    own_herd.stop("reconciler")
    kube.delete("ServiceAccount", f"{ns}/app")
    (wake,) = eventually(
        lambda: own_herd.bus.messages("TOKENHERD_WORK", "tokenherd.work.urgent.>"), "the wake"
    )

    own_herd.bus.call(lambda js: js.delete_msg("TOKENHERD_WORK", wake.seq))
    own_herd.start("reconciler")

    assert kube.accepts(own_herd.token(f"{ns}/app", other_than=first))


def test_a_view_that_cannot_be_read_whole_is_made_anew(own_herd, kube, ns):
    own_herd.start()
    token, mark = own_herd.ready(f"{ns}/app"), own_herd.mark()
    own_herd.stop("watcher")
    own_herd.bus.publish("tokenherd.changes.where-no-scan-looks", b"")

    watcher = own_herd.start("watcher")

    assert watcher.said("made anew") and not own_herd.bus.messages("TOKENHERD_CHANGES", "tokenherd.changes.*")
    assert own_herd.writes_since(mark) == [] and own_herd.token(f"{ns}/app") == token


def test_a_view_that_is_whole_is_kept_though_its_newest_message_was_cleared(own_herd, kube, ns):
    own_herd.start()
    own_herd.ready(f"{ns}/app")
    kube.create("ServiceAccount", f"{ns}/passing")
    kube.delete("ServiceAccount", f"{ns}/passing")

    for _ in range(2):
        own_herd.settle()
        own_herd.stop("watcher")
        assert not own_herd.start("watcher").said("made anew")
