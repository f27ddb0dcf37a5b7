"""An owner that is gone, where the journal knows nothing of it."""

import pytest

from tokenherd.model.bus.journal import JournalState
from tokenherd.model.kinds import DEFINITION, MANAGED_TOKEN
from tokenherd.model.marks import MARKS, Installation
from tokenherd.model.objects import Endpoint, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import fingerprint
from tokenherd.model.tokens import TOKEN, TokenRecord
from tokenherd.planning.context import Inputs
from tokenherd.planning.observed import ObservedState
from tokenherd.planning.planner import plan
from tokenherd.sources import SOURCES

HERE, NOW = Installation("default"), 10_000
OWNER, ROLE = Ref("local", "ManagedToken", "ci", "app"), Ref("local", "Role", "ci", "app")
ANCHOR = Ref("local", "Secret", "ci", f"tokenherd-anchor-{fingerprint('default', OWNER.key)}-1")
CRD = Ref("local", DEFINITION.name, "", MANAGED_TOKEN.definition)


def marked(ref, **annotations):
    return Snapshot(
        ref,
        "uid",
        "1",
        NOW - 5,
        annotations={MARKS: versioned_json.dump(HERE.mark(ref, OWNER)), **annotations},
    )


def anchor(recorded_uid):
    account = Ref("local", "ServiceAccount", "ci", "app")
    record = TokenRecord(1, "id", ANCHOR.name, recorded_uid, account, "a", "o", NOW - 5, 600, "", 600)
    return marked(ANCHOR, **{TOKEN: versioned_json.dump(record)})


def deleted_by_a_pass(state, *objects, now=NOW):
    cluster = {seen.ref: seen for seen in (Snapshot(CRD, "crd", "1"), *objects)}
    observed = ObservedState(HERE, lambda _: Endpoint(""))
    observed.marked.update(seen.ref for seen in objects)
    while True:
        planned = plan(SOURCES["managedtoken"], Inputs(OWNER, observed, state, now, now, "plan", 600))
        if observed.incomplete:
            for ref in observed.to_read_cached | observed.to_read_live:
                observed.saw_live(ref, cluster.get(ref))
            for lookup in list(observed.to_look_up):
                observed.answered(lookup, None)
            continue
        state = planned.state
        if not (planned.steps or planned.observed_events):
            return observed.written, state
        for step in planned.steps:
            observed.wrote(step.ref, None)


@pytest.mark.parametrize(
    ("recorded_uid", "deleted"), [("uid", {ANCHOR, ROLE}), ("before the restore", set())]
)
def test_only_an_original_anchor_shows_that_no_restore_is_under_way(recorded_uid, deleted):
    assert deleted_by_a_pass(JournalState(), anchor(recorded_uid), marked(ROLE))[0] == deleted


def test_what_is_listed_after_the_anchor_has_gone_is_not_taken_for_a_restore():
    _, state = deleted_by_a_pass(JournalState(), anchor("uid"))

    deleted, state = deleted_by_a_pass(state, marked(ROLE))

    assert deleted == {ROLE}
    assert deleted_by_a_pass(state, now=NOW + 200)[1] == JournalState()
