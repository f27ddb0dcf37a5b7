"""Every cause of a new token, and the repair of drift."""

import base64

import pytest

from tests.support.kube import claims, condition, name_of
from tests.support.waiting import eventually

READ_PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def test_a_deleted_account_comes_back_with_a_working_token(herd, kube, ns):
    first = herd.ready(f"{ns}/app")
    old_uid, secret_uid = kube.uid("ServiceAccount", f"{ns}/app"), kube.uid("Secret", f"{ns}/app-token")
    before = len(herd.story(f"{ns}/app"))

    kube.delete("ServiceAccount", f"{ns}/app")

    second = herd.token(f"{ns}/app", other_than=first)
    assert (kube.accepts(first), kube.accepts(second)) == (False, True)
    assert herd.story(f"{ns}/app", since=before) == [
        ("serviceaccount.created", "ServiceAccountDeleted"),
        ("serviceaccount.replaced", "ServiceAccountReplaced"),
        ("token.invalidated", "ServiceAccountDeleted"),
        ("secret.updated", "ServiceAccountReplaced"),
        ("token.issued", "ServiceAccountReplaced"),
    ]
    _, replaced, invalidated, _, issued = (event["data"] for event in herd.audit(f"{ns}/app")[before:])
    assert (replaced["previousUID"], replaced["object"]["uid"]) == (
        old_uid,
        kube.uid("ServiceAccount", f"{ns}/app"),
    )
    assert (invalidated["tokenID"], invalidated["object"]["uid"]) == (claims(first)["jti"], old_uid)
    assert (issued["previousTokenID"], issued["tokenID"]) == (claims(first)["jti"], claims(second)["jti"])
    assert list(kube.anchors(ns)) == [claims(second)["jti"]]
    assert kube.uid("Secret", f"{ns}/app-token") == secret_uid
    described = kube.kubectl("describe", "-n", ns, "managedtoken/app").stdout
    assert f"Token {claims(first)['jti']} of ServiceAccount {ns}/app no longer works" in described


def test_an_account_that_someone_else_makes_again_gets_a_new_token(herd, kube, ns):
    kube.create("ServiceAccount", f"{ns}/app")
    first = herd.ready(f"{ns}/app", serviceAccount={"create": False})
    old_uid = kube.uid("ServiceAccount", f"{ns}/app")

    kube.delete("ServiceAccount", f"{ns}/app")
    assert "tokenID" not in herd.wait_for(f"{ns}/app", "ServiceAccountNotFound")["status"]
    herd.told(f"{ns}/app", "token.invalidated", tokenID=claims(first)["jti"])
    kube.create("ServiceAccount", f"{ns}/app")

    assert kube.accepts(herd.token(f"{ns}/app", other_than=first))
    herd.told(f"{ns}/app", "serviceaccount.replaced", previousUID=old_uid)
    herd.told(f"{ns}/app", "token.issued", previousTokenID=claims(first)["jti"])
    assert [what for what, _ in herd.story(f"{ns}/app")].count("token.invalidated") == 1


def test_an_account_held_by_a_finalizer_is_waited_for(herd, kube, ns):
    first = herd.ready(f"{ns}/app")
    kube.patch("ServiceAccount", f"{ns}/app", {"metadata": {"finalizers": ["example.com/hold"]}})
    kube.delete("ServiceAccount", f"{ns}/app")
    assert "finalizers" in condition(herd.wait_for(f"{ns}/app", "ServiceAccountNotFound"))["message"]

    kube.patch("ServiceAccount", f"{ns}/app", {"metadata": {"finalizers": None}})

    assert kube.accepts(herd.token(f"{ns}/app", other_than=first))


def test_deleting_the_anchor_kills_that_token_and_brings_another(herd, kube, ns):
    first = herd.ready(f"{ns}/app")

    kube.delete_anchor(ns, first)

    second = herd.token(f"{ns}/app", other_than=first)
    assert (kube.accepts(first), kube.accepts(second)) == (False, True)
    assert herd.story(f"{ns}/app")[-3:] == [
        ("token.invalidated", "AnchorDeleted"),
        ("secret.updated", "AnchorDeleted"),
        ("token.issued", "AnchorDeleted"),
    ]


@pytest.mark.parametrize(
    "damage",
    [
        {"data": {"token": encoded("not a token")}},
        {"data": None},
        {"metadata": {"annotations": None}},
    ],
    ids=str,
)
def test_a_damaged_secret_gets_a_new_token_in_place(herd, kube, ns, damage):
    first = herd.ready(f"{ns}/app")
    uid, keys = kube.uid("Secret", f"{ns}/app-token"), kube.secret(f"{ns}/app-token").keys()

    kube.patch("Secret", f"{ns}/app-token", damage)

    assert kube.accepts(herd.token(f"{ns}/app", other_than=first))
    assert (kube.uid("Secret", f"{ns}/app-token"), kube.secret(f"{ns}/app-token").keys()) == (uid, keys)
    assert herd.story(f"{ns}/app")[-1] == ("token.issued", "SecretDamaged")
    assert kube.accepts(first), "whoever read the Secret before the damage still uses this one"


def test_a_deleted_secret_comes_back(herd, kube, ns):
    first = herd.ready(f"{ns}/app")

    kube.delete("Secret", f"{ns}/app-token")

    assert kube.accepts(herd.token(f"{ns}/app", other_than=first))
    assert (
        herd.told(f"{ns}/app", "token.issued", reason="SecretMissing")["previousTokenID"]
        == claims(first)["jti"]
    )
    herd.settle()
    assert kube.accepts(first)


DRIFT = [
    ("Role", {"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}),
    ("RoleBinding", {"subjects": [{"kind": "User", "name": "intruder"}]}),
    ("ClusterRoleBinding", {"subjects": [{"kind": "Group", "name": "system:authenticated"}]}),
    ("ServiceAccount", {"imagePullSecrets": None}),
    ("ServiceAccount", {"metadata": {"annotations": None}}),
    ("Role", {"metadata": {"labels": None}}),
    ("RoleBinding", {"metadata": {"annotations": None}}),
    ("Secret", {"metadata": {"labels": None}}),
    ("Role", None),
    ("RoleBinding", None),
    ("ClusterRoleBinding", None),
]


@pytest.mark.parametrize(("kind", "change"), DRIFT, ids=str)
def test_drift_is_repaired_and_the_token_kept(herd, kube, ns, kind, change):
    def state():
        fields = ("rules", "subjects", "roleRef", "imagePullSecrets", "data")
        return {
            name_of(item): (item["metadata"]["labels"], *map(item.get, fields))
            for item in kube.managed(ns)
            if item["kind"] == kind
        }

    token = herd.ready(
        f"{ns}/app",
        serviceAccount={"imagePullSecrets": ["registry"]},
        rules=[READ_PODS],
        bindings=[{"clusterRole": "view", "clusterWide": True}],
    )
    herd.settle()
    wanted = state()

    for where in wanted:
        kube.patch(kind, where, change) if change else kube.delete(kind, where)

    verb, reason = ("updated", "Drifted") if change else ("created", "ObjectDeleted")
    herd.told(f"{ns}/app", f"{kind.lower()}.{verb}", reason=reason)
    eventually(lambda: state() == wanted, "the repair")
    assert herd.token(f"{ns}/app") == token
    eventually(lambda: reason in [event["reason"] for event in kube.list("Event", ns)], "an Event")
