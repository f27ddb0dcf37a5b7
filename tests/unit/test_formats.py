"""What a release stored must open in every later one. Add samples here; never edit one."""

import json
import zlib

import msgspec
import pytest

from tokenherd.bus.cache import OwnedObjects
from tokenherd.bus.kv import decode
from tokenherd.model.bus.journal import Entry
from tokenherd.model.bus.leases import Leases
from tokenherd.model.marks import Installation, Marks
from tokenherd.model.objects import Change
from tokenherd.model.refs import Ref
from tokenherd.model.tokens import Delivery, TokenRecord, digest_of

OWNER, ACCOUNT = ["local", "ManagedToken", "ci", "app"], ["local", "ServiceAccount", "ci", "app"]
TOKEN = {
    "v": 1,
    "id": "jti",
    "anchor": "tokenherd-anchor-1",
    "anchorUid": "a",
    "account": ACCOUNT,
    "accountUid": "b",
    "ownerUid": "c",
    "issuedAt": 1,
    "granted": 600,
    "expiresAt": "1970-01-01T00:10:01Z",
    "lifetime": 900,
    "audiences": ["vault"],
    "repairs": 2,
    "replacedAt": 3,
    "legacy": True,
    "keyId": "kid",
    "requests": {"rotate": "r", "revoke": "v"},
}
EVENT = {
    "specversion": "1.0",
    "id": "e",
    "source": "/tokenherd/default",
    "type": "io.tokenherd.serviceaccount.replaced.v1",
    "time": "1970-01-01T00:00:01.000Z",
    "datacontenttype": "application/json",
    "traceparent": "00-1-2-01",
    "data": {
        "owner": {"kind": "ManagedToken", "namespace": "ci", "name": "app", "uid": "c"},
        "object": {
            "cluster": "local",
            "kind": "ServiceAccount",
            "namespace": "ci",
            "name": "app",
            "uid": "b",
        },
        "reason": "ServiceAccountReplaced",
        "previousUID": "d",
    },
}
PROBLEM = {"reason": "Forbidden", "about": "local/Role/ci/r", "message": "no"}
MEMORY = {
    "owner_uid": "c",
    "generation": 4,
    "cluster": "edge",
    "objects": [ACCOUNT],
    "needs": [ACCOUNT],
    "account_uids": {"local/ServiceAccount/ci/app": "b"},
    "tokens": {"jti": TOKEN},
    "ended": ["old"],
    "failures": {
        "Write local/Role/ci/r": {"attempt": "f", "problem": PROBLEM, "since": 1.5, "retry_at": 2.5}
    },
    "problems": ["Forbidden local/Role/ci/r"],
}
INTENT = {
    "plan": "p",
    "verb": "update",
    "ref": ACCOUNT,
    "events": [EVENT],
    "uid": "b",
    "stamp": "o",
    "also": [ACCOUNT],
}
SNAPSHOT = {
    "ref": ACCOUNT,
    "uid": "b",
    "version": "7",
    "created": 1.5,
    "labels": {"a": "b"},
    "fields": {"x": [1]},
}
MARKS = {
    "installation": "default",
    "object": "local/ServiceAccount/ci/app",
    "owners": ["local/ManagedToken/ci/app"],
}

VERSION_1 = [
    (Marks, {"v": 1, **MARKS, "pullSecrets": {"local/ManagedToken/ci/app": ["registry"]}}),
    (TokenRecord, TOKEN),
    (Delivery, {"v": 1, "token": TOKEN, "keys": ["token"], "digest": "d", "layout": "l", "previous": "old"}),
    (Change, {"v": 1, "ref": ACCOUNT, "snapshot": SNAPSHOT, "former_owners": [OWNER]}),
    (Change, {"v": 1, "ref": ACCOUNT, "deleted_uid": "b"}),
    (Change, {"v": 1, "ref": ACCOUNT, "snapshot": SNAPSHOT, "oversized": True, "owners": [OWNER], "term": 7}),
    (Leases, {"v": 1, "watchers": {"pod-1": ["local"]}, "holders": {"local": "pod-1"}}),
    (OwnedObjects, {"v": 1, "owner": OWNER, "objects": [ACCOUNT]}),
    (
        Entry,
        {
            "v": 1,
            "phase": "planned",
            "memory": MEMORY,
            "claimed_until": 9.5,
            "findings": [EVENT],
            "intents": [INTENT],
        },
    ),
]


@pytest.mark.parametrize(("kind", "sample"), VERSION_1, ids=[kind.__name__ for kind, _ in VERSION_1])
def test_version_1_opens_whole(kind, sample):
    text = json.dumps(sample | {"addedLater": 1}).encode()

    for body in (text, zlib.compress(text)):
        assert json.loads(msgspec.json.encode(decode(body, kind))) == sample
    assert decode(json.dumps(sample | {"v": 99}).encode(), kind) is None


def test_the_hashes_on_objects_never_change():
    """Another digest would make every Secret look damaged, and another seal would relabel every object."""
    assert (
        digest_of({"token": "YQ==", "ca.crt": None, "theirs": "Yg=="}, ["token", "ca.crt"])
        == "40d69c2e37f2da92157e4832a730eedb8fb12fb63c22b84a4c8e5b31ca422a51"
    )
    assert Installation("default").labels(Ref(*ACCOUNT))["tokenherd.io/seal"] == "3bbdff344e8ee936"
