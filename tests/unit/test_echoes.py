"""Which changes wake an owner, given what its last pass is known to have seen."""

import pytest
from msgspec.structs import replace
from opentelemetry.trace import NoOpTracer

from tokenherd.bus.receipts import Receipt
from tokenherd.bus.work import Lane
from tokenherd.model.marks import Installation
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot
from tokenherd.planning.world import World
from tokenherd.watcher.echoes import MOST_RECEIPTS, PATIENCE, Echoes
from tokenherd.watcher.mirror import Mirror
from tokenherd.watcher.router import Router

OWNER, ROLE, OTHER = (
    Ref("local", kind, "ci", name)
    for kind, name in (("ManagedToken", "app"), ("Role", "app"), ("Role", "other"))
)


def at(ref, version):
    return Snapshot(ref, "uid", version) if version else None


def receipt():
    """Of a pass that read the owner at 1, made the Role at 2, and wrote the owner's status at 3."""
    world = World(Installation("default"), None)
    world.saw_in_view(OWNER, at(OWNER, "0"))
    world.saw_in_view(ROLE, None)
    world.saw_live(OWNER, at(OWNER, "1"))
    world.wrote(ROLE, at(ROLE, "2"))
    world.reported(OWNER, at(OWNER, "3"))
    return Receipt(1, OWNER, world.versions())


@pytest.fixture
def mirror():
    watching = Mirror(Installation("default"), {})
    watching.see(OWNER, at(OWNER, "1"), 0)
    return watching


CASES = {
    "its own write": ([(ROLE, "2")], False),
    "its own status first": ([(OWNER, "3")], False),
    "both": ([(ROLE, "2"), (OWNER, "3")], False),
    "someone else's edit": ([(ROLE, "2"), (ROLE, "4")], True),
    "a deletion of what it made": ([(ROLE, "2"), (ROLE, "")], True),
    "an object that it never saw": ([(OTHER, "2")], True),
    "its own write, once the owner has moved on": ([(OWNER, "4"), (ROLE, "2")], True),
    "its own write, with the owner as only the view had it": ([(OWNER, "0"), (ROLE, "2")], True),
}


@pytest.mark.parametrize(("changes", "wakes"), CASES.values(), ids=CASES)
def test_after_the_pass(mirror, changes, wakes):
    echoes = Echoes(mirror.is_at)
    echoes.take(receipt(), 0)

    *_, last = (mirror.see(ref, at(ref, version), 0) for ref, version in changes)

    assert echoes.must_wake(OWNER, last) == wakes


@pytest.mark.parametrize(("changes", "wakes"), CASES.values(), ids=CASES)
def test_during_the_pass(mirror, changes, wakes):
    echoes = Echoes(mirror.is_at)
    echoes.take(Receipt(1, OWNER, None), 0)

    for ref, version in changes:
        assert not echoes.must_wake(OWNER, mirror.see(ref, at(ref, version), 0))
    assert not list(echoes.released())
    echoes.take(receipt(), 1)

    assert [owner for owner, _ in echoes.released()] == [OWNER] * wakes
    assert not echoes.held


@pytest.mark.parametrize("during", [True, False])
@pytest.mark.parametrize(
    ("versions", "lane"),
    [(("1", ""), Lane.BULK), (("", "1"), Lane.URGENT), (("1",), Lane.URGENT), ((), Lane.URGENT)],
    ids=["it deleted it", "it made it", "it read it", "it names no version"],
)
def test_a_deletion_is_urgent_unless_the_pass_left_it_so(mirror, during, versions, lane):
    anchor, echoes = Ref("local", "Secret", "ci", "anchor"), Echoes(mirror.is_at)
    router, done = Router(None, NoOpTracer(), echoes), Receipt(1, OWNER, ((anchor, versions),))
    mirror.see(anchor, at(anchor, "1"), 0)
    echoes.take(Receipt(1, OWNER, None) if during else done, 0)

    wakes = router.by_marks([replace(mirror.see(anchor, None, 0), owners=(OWNER,))])
    echoes.take(done, 0)

    assert [wake.lane for wake in wakes + router.by_marks([])] == [lane]


@pytest.mark.parametrize("ending", ["silence", "a failure", "a flood"])
def test_what_was_held_is_not_lost_without_a_receipt(mirror, ending):
    echoes = Echoes(mirror.is_at)
    echoes.take(Receipt(1, OWNER, None), 0)
    echoes.must_wake(OWNER, mirror.see(ROLE, at(ROLE, "2"), 0))

    echoes.expire(PATIENCE if ending == "silence" else 0)
    if ending == "a failure":
        echoes.take(Receipt(1, OWNER, ()), 0)
    for number in range(MOST_RECEIPTS if ending == "a flood" else 0):
        echoes.take(Receipt(1, Ref("local", "ManagedToken", "ci", str(number)), None), 0)

    assert [owner for owner, _ in echoes.released()] == [OWNER]
