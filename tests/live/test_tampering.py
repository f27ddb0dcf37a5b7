"""Marks and records on the cluster, in the hands of those who can write there."""

import json

import pytest

from tests.support.herd import tokenherd
from tests.support.kube import condition, name_of
from tests.support.waiting import eventually
from tokenherd.planning.renewal import FREE_REPAIRS

MARKS, DELIVERY, TOKEN = (f"tokenherd.io/{key}" for key in ("marks", "delivery", "token"))
HOSTILE = [
    {"account": ["local", "CustomResourceDefinition", "", "x.y"]},
    {"id": "x" * 200_000},
    {"issuedAt": 10**400},
    {"id": "made-up", "replacedAt": 1},
]


def annotations_of(item):
    return item["metadata"]["annotations"]


@pytest.mark.parametrize("change", HOSTILE, ids=lambda change: next(iter(change)))
def test_another_namespace_cannot_speak_for_an_owner_or_stop_its_revocation(herd, kube, ns, change):
    token, theirs = herd.ready(f"{ns}/app"), kube.namespace()
    before = len(herd.story(ns))
    secret, (anchor,) = kube.get("Secret", f"{ns}/app-token"), kube.anchors(ns).values()
    delivery, fake_anchor = (
        json.loads(annotations_of(secret)[DELIVERY]),
        anchor["metadata"]["name"][:-1] + "z",
    )
    guesses = {
        "id": "guess",
        "ownerUid": "guess",
        "anchor": fake_anchor,
        "account": ["local", "ServiceAccount", theirs, "x"],
    }
    record = delivery["token"] | guesses | change
    for name, key, value in (
        ("posing", DELIVERY, delivery | {"token": record}),
        (fake_anchor, TOKEN, record),
    ):
        marks = json.loads(annotations_of(secret)[MARKS]) | {"object": f"local/Secret/{theirs}/{name}"}
        metadata = {
            "labels": secret["metadata"]["labels"],
            "annotations": {MARKS: json.dumps(marks), key: json.dumps(value)},
            "finalizers": ["example.com/hold"],
        }
        kube.create("Secret", f"{theirs}/{name}", metadata)

    assert herd.story(ns, since=before) == [] and herd.token(f"{ns}/app") == token
    kube.delete("ManagedToken", f"{ns}/app")
    eventually(lambda: not kube.managed(ns), "everything to be removed")
    assert not kube.accepts(token)
    for item in kube.managed(theirs):
        kube.patch("Secret", name_of(item), {"metadata": {"finalizers": None}})


def test_a_record_from_the_future_does_not_stop_the_repair(herd, kube, ns):
    token = herd.ready(f"{ns}/app")
    delivery = json.loads(annotations_of(kube.get("Secret", f"{ns}/app-token"))[DELIVERY])
    delivery["token"] |= {"issuedAt": 4_000_000_000, "repairs": 99}

    kube.patch("Secret", f"{ns}/app-token", {"metadata": {"annotations": {DELIVERY: json.dumps(delivery)}}})

    assert kube.accepts(herd.token(f"{ns}/app", other_than=token))


@pytest.mark.parametrize("spoilt", [{MARKS: "{}"}, {MARKS: '{"v": 1}', TOKEN: "x"}, None], ids=str)
def test_spoiling_the_marks_neither_kills_a_token_nor_saves_it_from_revocation(herd, kube, ns, spoilt):
    first = herd.ready(f"{ns}/app")
    herd.edit(f"{ns}/app", token={"lifetime": "1h"})
    second = herd.token(f"{ns}/app", other_than=first)
    herd.settle()

    for item in (*kube.anchors(ns).values(), kube.get("ServiceAccount", f"{ns}/app")):
        kube.patch(item["kind"], name_of(item), {"metadata": {"annotations": spoilt}})

    assert "token.invalidated" not in dict(herd.story(ns))
    assert kube.accepts(first) and herd.token(f"{ns}/app") == second
    kube.delete("ManagedToken", f"{ns}/app")
    eventually(lambda: not kube.managed(ns), "everything to be removed")


def test_a_pruner_of_anchors_is_slowed(herd, kube, ns):
    token = herd.ready(f"{ns}/app")

    for _ in range(FREE_REPAIRS + 1):
        kube.delete_anchor(ns, token)
        token = herd.token(f"{ns}/app", other_than=token)

    assert "or its anchors" in herd.told(ns, "reconcile.failed", reason="SecretDamaged")["message"]


def test_a_controller_that_undoes_each_repair_is_slowed(herd, kube, ns):
    herd.ready(f"{ns}/app", bindings=[{"clusterRole": "view"}])
    (binding,) = kube.list("RoleBinding", ns)

    def undo():
        kube.delete("RoleBinding", name_of(binding))
        return condition(kube.get("ManagedToken", f"{ns}/app"), "Throttled")

    eventually(undo, "the fight to be noticed", timeout=90)

    eventually(lambda: kube.list("RoleBinding", ns), "the last repair")
    shown = tokenherd("status", "-n", ns, KUBECONFIG=kube.sandbox.kubeconfig)
    assert shown.returncode == 1
    assert f"Another writer keeps changing or deleting RoleBinding {name_of(binding)}" in shown.stdout
