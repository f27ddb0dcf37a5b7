"""A revocation that is still to be done takes the urgent lane."""

import pytest

from tokenherd.model.kinds import REVOKE, REVOKE_TOKEN
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.text.names import fit
from tokenherd.sources.managedtoken.status import awaits_revocation

OWNER, LONG = Ref("local", "ManagedToken", "ci", "app"), "x" * 200


@pytest.mark.parametrize(
    ("asked", "handled", "waits"),
    [
        ({}, {}, False),
        ({REVOKE: ""}, {"revoke": "1"}, False),
        ({REVOKE: "1"}, {}, True),
        ({REVOKE: "2"}, {"revoke": "1"}, True),
        ({REVOKE: "1", REVOKE_TOKEN: "id"}, {"revoke": "1", "revokeToken": "id"}, False),
        ({REVOKE: "1", REVOKE_TOKEN: "id"}, {"revoke": "1"}, True),
        pytest.param({REVOKE: "1"}, {"rotate": "1"}, True, id="the value of an earlier rotation"),
        pytest.param({REVOKE: LONG}, {"revoke": fit(LONG, limit=128)}, False, id="a shortened value"),
    ],
)
def test_a_revocation_waits_until_that_very_request_is_handled(asked, handled, waits):
    owner = Snapshot(OWNER, "uid", "1", annotations=asked, fields={"status": {"handled": handled}})

    assert awaits_revocation(owner) is waits
