"""The short way from a status to the end of a pass must lead where the planner would."""

import pytest
from msgspec.structs import replace

from tokenherd.model.endpoint import Endpoint
from tokenherd.model.journal import Memory
from tokenherd.model.kinds import ADDON
from tokenherd.model.marks import Installation
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot
from tokenherd.planning.draft import Inputs
from tokenherd.planning.plan import plan
from tokenherd.planning.steps import Report
from tokenherd.planning.world import World
from tokenherd.sources import SOURCES

OWNER = Ref("local", ADDON.name, "edge", "app")
STATUS = {"registrations": [{"type": "kubeClient", "kubeClient": {"driver": "token"}}]}
NEW = Snapshot(OWNER, "owner", "1", generation=3, fields={"status": STATUS})


def planned_in(world, memory):
    cluster = {OWNER: NEW, OWNER.its_namespace: Snapshot(OWNER.its_namespace, "edge", "1")}
    while True:
        planned = plan(SOURCES["addon"], Inputs(OWNER, world, memory, 1000, 1000, "plan", 600))
        if not world.incomplete:
            return planned
        for ref in world.to_view | world.to_confirm:
            world.saw_live(ref, cluster.get(ref))


def up_to_the_status(memory):
    """Returns the world, the plan that writes the status, and the owner as that would leave it."""
    world = World(Installation("default"), lambda _: Endpoint(""))
    grants = planned_in(world, memory)
    for step in grants.steps:
        fields = dict(step.body)
        world.wrote(step.ref, Snapshot(step.ref, step.ref.kind, "1", **fields.pop("metadata"), fields=fields))
    reporting = planned_in(world, grants.memory)
    (report,) = reporting.steps
    assert isinstance(report, Report)
    return world, reporting, replace(NEW, version="2", fields={"status": STATUS | report.status})


@pytest.mark.parametrize("memory", [Memory(), Memory(owner_uid="earlier", generation=9, ended={"old"})])
def test_it_gives_what_a_whole_plan_would(memory):
    world, reporting, reported = up_to_the_status(memory)
    world.reported(OWNER, reported)

    short, whole = reporting.sequel(), planned_in(world, reporting.memory)

    assert replace(short, sequel=None) == replace(whole, sequel=None)
    assert (len(short.memory.objects), short.memory.generation) == (3, 3)


@pytest.mark.parametrize(
    "outcome",
    [
        pytest.param(lambda world, reported: None, id="the write failed"),
        pytest.param(lambda world, reported: world.doubt([OWNER]), id="it lost a race"),
        pytest.param(lambda world, reported: world.saw_live(OWNER, reported), id="its reply was lost"),
        pytest.param(lambda world, reported: world.reported(OWNER, NEW), id="the server dropped the field"),
    ],
)
def test_there_is_none_unless_the_status_was_written_and_kept(outcome):
    world, reporting, reported = up_to_the_status(Memory())

    outcome(world, reported)

    assert reporting.sequel() is None


def test_a_recovery_is_left_for_a_whole_plan_to_tell():
    world, reporting, reported = up_to_the_status(Memory(problems=frozenset({"Forbidden"})))
    world.reported(OWNER, reported)

    assert reporting.sequel() is None
    assert [notice.what for notice in planned_in(world, reporting.memory).findings] == ["reconcile.recovered"]
