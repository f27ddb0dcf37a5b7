"""After a crash, the object tells whether a planned write was made."""

import pytest

from tokenherd.model.bus.journal import PendingWrite
from tokenherd.model.events.types import Event, EventData, Object, Owner
from tokenherd.model.marks import PLAN
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.planning.audit.write_ahead import recovered_events

MADE, UNSURE, NOT_MADE = True, False, None


@pytest.mark.parametrize(
    ("verb", "kind", "live", "outcome"),
    [
        ("create", "Role", ("new", "ours"), MADE),
        ("create", "Role", None, NOT_MADE),
        ("create", "Role", ("new", ""), NOT_MADE),
        ("create", "Secret", ("new", "another owner's"), NOT_MADE),
        ("create", "ServiceAccount", ("new", "another owner's"), UNSURE),
        ("update", "Role", ("old", "ours"), MADE),
        ("update", "Role", ("old", "earlier"), NOT_MADE),
        ("update", "Role", ("old", "later"), UNSURE),
        ("update", "Role", None, UNSURE),
        ("delete", "Role", ("old", "earlier"), NOT_MADE),
        ("delete", "Role", ("new", ""), UNSURE),
        ("delete", "Role", None, UNSURE),
    ],
)
def test_recovery(verb, kind, live, outcome):
    ref = Ref("local", kind, "ci", "app")
    data = EventData(Owner("ManagedToken", "ci", "app", "o"), Object.at(ref), "Requested")
    event = Event(
        id="e", source="s", type="io.tokenherd.role.created.v1", time="t", traceparent="p", data=data
    )
    before = () if verb == "create" else ("old", "earlier")

    told = recovered_events(
        PendingWrite("ours", verb, ref, (event,), *before),
        live and Snapshot(ref, live[0], "1", annotations={PLAN: live[1]}),
    )

    assert (told and told[0].data.confirmed) is outcome
    assert outcome is NOT_MADE or told[0].id == "e"
    assert outcome is not MADE or told[0].data.object.uid == live[0]
