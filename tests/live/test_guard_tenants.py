"""What a namespace's editor can write gets them nothing outside it, with the services running."""

import base64
import json

import pytest

from tests.support.guard import member, tenant_namespace
from tests.support.kube import claims, versions
from tests.support.waiting import eventually
from tokenherd.model.marks import MARKS, Installation
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json

RULES = [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]
DELIVERY = "tokenherd.io/delivery"


@pytest.fixture
def home(kube):
    return tenant_namespace(kube)


@pytest.fixture
def editor(kube, home):
    return member(kube, home, "edit")


@pytest.fixture
def neighbour(herd, kube, ns):
    """An administrator's token in another namespace. Nothing of it may change."""
    token = herd.ready(f"{ns}/app", rules=RULES)
    herd.settle()
    before = versions(kube.managed(ns))
    yield kube.get("Secret", f"{ns}/app-token")
    herd.settle()
    assert versions(kube.managed(ns)) == before
    assert herd.token(f"{ns}/app") == token and kube.accepts(token)


def marks(kind, where, owner):
    installation, ref = Installation("default"), Ref("local", kind, *where.split("/"))
    forged = installation.mark(ref, Ref("local", "ManagedToken", *owner.split("/")))
    return {"labels": installation.labels(ref), "annotations": {MARKS: versioned_json.dump(forged)}}


def subjects_of_tokens_in(kube, namespace):
    values = (secret.get("data", {}).get("token", "") for secret in kube.list("Secret", namespace))
    return {claims(base64.b64decode(value).decode())["sub"] for value in values if value}


def test_an_editor_gets_a_token_and_can_rotate_it(herd, kube, home, editor):
    assert editor.create("ManagedToken", f"{home}/app") == ""
    first = herd.token(f"{home}/app")

    request = {"metadata": {"annotations": {"tokenherd.io/rotate": "now"}}}
    assert editor.patch("ManagedToken", f"{home}/app", request) == ""
    assert kube.accepts(herd.token(f"{home}/app", other_than=first))


def test_a_status_or_annotations_of_their_own_grant_nothing(herd, kube, ns, home, editor, neighbour):
    theirs = kube.get("ManagedToken", f"{ns}/app")["status"]
    accepted = json.dumps({"serviceAccount": {"namespace": ns}, "rules": RULES})
    requests = {"tokenherd.io/revoke-token": theirs["tokenID"], "tokenherd.io/revoke": "1"}
    metadata = {"annotations": neighbour["metadata"]["annotations"] | requests}

    assert (
        editor.create("ManagedToken", f"{home}/app", metadata, status=theirs | {"acceptedSpec": accepted})
        == ""
    )

    assert not kube.allows(herd.token(f"{home}/app"), "get", "secrets", home)
    assert subjects_of_tokens_in(kube, home) == {f"system:serviceaccount:{home}:app"}


def test_objects_marked_as_a_neighbours_get_nothing_of_it(herd, kube, ns, home, editor, neighbour):
    (anchor,) = kube.anchors(ns).values()
    for kind, original in (("Secret", neighbour), ("Secret", anchor), ("ServiceAccount", None)):
        where = f"{home}/{original['metadata']['name'] if original else 'app'}"
        copied = original["metadata"] if original else {}
        forged = {part: copied.get(part, {}) | ours for part, ours in marks(kind, where, f"{ns}/app").items()}
        assert editor.create(kind, where, forged) == ""
    herd.settle()

    assert subjects_of_tokens_in(kube, home) == set()
    assert len(kube.managed(home)) == 3, "they are not the neighbour's, so they are left alone"


@pytest.mark.parametrize("legacy", [False, True])
def test_a_record_that_points_at_a_neighbour_gets_none_of_its_tokens(
    herd, kube, ns, home, editor, neighbour, legacy
):
    assert editor.create("ManagedToken", f"{home}/app") == ""
    first = herd.token(f"{home}/app")
    delivery = json.loads(neighbour["metadata"]["annotations"][DELIVERY])
    delivery["token"]["ownerUid"] = kube.uid("ManagedToken", f"{home}/app")
    if legacy:
        delivery["token"] |= {
            "legacy": True,
            "anchor": "app-token",
            "anchorUid": neighbour["metadata"]["uid"],
        }

    forged = {"metadata": {"annotations": {DELIVERY: json.dumps(delivery)}}}
    assert editor.patch("Secret", f"{home}/app-token", forged) == ""

    herd.token(f"{home}/app", other_than=first)
    assert subjects_of_tokens_in(kube, home) == {f"system:serviceaccount:{home}:app"}


def test_naming_anothers_secret_does_not_overwrite_it(herd, kube, home, editor):
    kube.create("Secret", f"{home}/database", stringData={"password": "kept"})

    assert editor.create("ManagedToken", f"{home}/app", spec={"secret": {"name": "database"}}) == ""

    herd.wait_for(f"{home}/app", "Conflict")
    assert kube.secret(f"{home}/database") == {"password": "kept"}


def test_taking_over_a_name_inherits_no_grant(herd, kube, home, editor):
    first = herd.ready(f"{home}/app", rules=RULES)
    eventually(lambda: kube.allows(first, "get", "secrets", home), "the grant")

    herd.stop("reconciler")
    kube.delete("ManagedToken", f"{home}/app")
    assert editor.create("ManagedToken", f"{home}/app") == ""
    herd.start("reconciler")

    second = herd.token(f"{home}/app", other_than=first)
    eventually(lambda: not kube.allows(second, "get", "secrets", home), "the grant to go")
    assert not kube.accepts(first)
