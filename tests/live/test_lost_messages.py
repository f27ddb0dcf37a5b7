"""The resync: a watch that misses changes, a request or a timer that is lost, and a cache that is wrong."""

import pytest

from tests.chaos.gateway import gateway_to
from tests.support.waiting import eventually

RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


@pytest.mark.parametrize("kind", ["ServiceAccount", "Secret"])
@pytest.mark.slow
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

        gateway.expire(watch)

        assert kube.accepts(own_herd.token(f"{ns}/app", other_than=first))


@pytest.mark.parametrize(("seconds_ago", "status_writes"), [(-60, 1), (60, 2)])
def test_only_a_late_repair_first_says_that_the_owner_is_not_ready(
    own_herd, kube, ns, seconds_ago, status_writes
):
    own_herd.start()
    first, mark = own_herd.ready(f"{ns}/app"), own_herd.mark()
    own_herd.stop("reconciler")
    kube.delete("ServiceAccount", f"{ns}/app")
    subject = f"tokenherd.work.urgent.local.managedtoken.{ns}.app"
    request = eventually(lambda: own_herd.bus.last("TOKENHERD_WORK", subject), "the request")

    own_herd.bus.publish(subject, request | {"noticed": request["noticed"] - seconds_ago})
    own_herd.start("reconciler")

    assert kube.accepts(own_herd.token(f"{ns}/app", other_than=first))
    assert sum("/status" in write for write in own_herd.writes_since(mark)) == status_writes


@pytest.fixture
def herd(own_herd):
    own_herd.start(TOKENHERD_RESYNC="1s")
    return own_herd


def lose(herd, subjects):
    eventually(lambda: herd.bus.messages("TOKENHERD_WORK", subjects), "the message")
    herd.bus.call(lambda js: js.purge_stream("TOKENHERD_WORK"))


def test_a_lost_request_and_a_lost_timer_are_made_up_for(herd, kube, ns):
    first = herd.ready(f"{ns}/app", token={"overlap": "3s"})
    herd.settle()
    herd.stop("reconciler")
    kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"annotations": {"tokenherd.io/rotate": "1"}}})

    lose(herd, "tokenherd.work.bulk.*.*.*.*")
    herd.start("reconciler")

    herd.token(f"{ns}/app", other_than=first)
    assert herd.told(ns, "token.issued", reason="RotationRequested")["causedBy"] == {"change": "resync"}
    lose(herd, "tokenherd.work.timer.>")
    assert herd.told(ns, "token.revoked", reason="OverlapEnded")


def test_a_wrong_entry_in_the_cache_is_fixed_and_nothing_is_written(herd, ns):
    herd.ready(f"{ns}/app", rules=RULES)
    mark = herd.mark()

    def cached():
        found = herd.bus.messages("TOKENHERD_CHANGES", f"tokenherd.changes.*.local.*.{ns}.*")
        return {
            message.subject: message.data
            for message in found
            if b"snapshot" in message.data or b"objects" in message.data
        }

    right = cached()
    edited, deleted, junk = (
        next(subject for subject in right if part in subject)
        for part in (".role.", ".rolebinding.", ".holdings.")
    )
    herd.bus.publish(edited, right[edited].replace(b"pods", b"jobs"))
    herd.bus.call(lambda js: js.purge_stream("TOKENHERD_CHANGES", subject=deleted))
    herd.bus.publish(junk, b"junk")
    herd.bus.publish(edited + "-ghost", right[edited].replace(b':app"', b':app-ghost"'))

    eventually(lambda: cached() == right, "the cache to be right again")
    assert herd.writes_since(mark) == []
