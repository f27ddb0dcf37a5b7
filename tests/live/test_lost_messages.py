"""A bus that drops a wake, or gives the watcher less than it holds."""

from tests.support.waiting import eventually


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
