"""Marks and records on the cluster, in the hands of those who can write there."""

import json

import pytest

from tests.support.herd import tokenherd
from tests.support.kube import claims, condition, name_of, versions
from tests.support.waiting import eventually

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
@pytest.mark.slow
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


@pytest.mark.slow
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


def test_forged_marks_in_another_namespace_are_left_alone_and_hide_no_event(herd, kube, ns):
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    token, theirs = herd.ready(f"{ns}/app", rules=rules), kube.namespace()
    before = len(herd.story(ns))

    for item in kube.managed(ns):
        annotations = annotations_of(item)
        for key, text in annotations.items():
            annotations[key] = text.replace(f"{item['kind']}/{ns}/", f"{item['kind']}/{theirs}/").replace(
                f'"{ns}"', f'"{theirs}"'
            )
        kube.copy(item, f"{theirs}/{item['metadata']['name']}")
    forged = versions(kube.managed(theirs))

    assert herd.story(ns, since=before) == []
    kube.delete("ServiceAccount", f"{ns}/app")
    assert herd.told(ns, "token.invalidated", tokenID=claims(token)["jti"])["object"]["namespace"] == ns
    kube.delete("ManagedToken", f"{ns}/app")
    eventually(lambda: not kube.managed(ns), "everything to be removed")
    herd.settle()
    assert versions(kube.managed(theirs)) == forged
    assert {event["data"]["object"]["namespace"] for event in herd.audit(ns)} == {ns}
