"""Whose object is it: what is left alone, what is shared, and what goes with its owner."""

from tests.support.faults import refusing
from tests.support.kube import claims, condition, name_of
from tests.support.waiting import eventually

READ_PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
EVERYTHING = {
    "rules": [READ_PODS],
    "bindings": [{"clusterRole": "view"}, {"clusterRole": "view", "clusterWide": True}],
}


def pull_secrets(kube, where):
    return [entry["name"] for entry in kube.get("ServiceAccount", where).get("imagePullSecrets", [])]


def test_deleting_the_owner_kills_its_tokens_and_removes_everything(herd, kube, ns):
    first = herd.ready(f"{ns}/app", **EVERYTHING)
    herd.edit(f"{ns}/app", token={"lifetime": "1h"})
    second = herd.token(f"{ns}/app", other_than=first)
    before, uid = len(herd.story(f"{ns}/app")), kube.uid("ManagedToken", f"{ns}/app")

    kube.delete("ManagedToken", f"{ns}/app")

    eventually(lambda: not kube.managed(ns), "everything to be removed")
    assert not kube.accepts(first) and not kube.accepts(second)
    assert herd.story(f"{ns}/app", since=before) == [
        (what, "OwnerDeleted")
        for what in (
            *["token.revoked"] * 2,
            "secret.deleted",
            "clusterrolebinding.deleted",
            *["rolebinding.deleted"] * 2,
            "role.deleted",
            "serviceaccount.deleted",
        )
    ]
    assert {event["data"]["owner"]["uid"] for event in herd.audit(ns)} == {uid}
    assert not herd.bus.messages("TOKENHERD_JOURNAL", f"tokenherd.journal.*.local.*.{ns}.>")


def test_someone_elses_account_is_never_changed_and_outlives_the_owner(herd, kube, ns):
    account = kube.create("ServiceAccount", f"{ns}/app")
    theirs, ours = kube.mint(f"{ns}/app"), herd.ready(f"{ns}/app", serviceAccount={"imagePullSecrets": ["r"]})

    kube.delete("ManagedToken", f"{ns}/app")

    eventually(lambda: not kube.managed(ns), "everything of ours to be removed")
    assert kube.get("ServiceAccount", f"{ns}/app") == account
    assert (kube.accepts(theirs), kube.accepts(ours)) == (True, False)


def test_deleting_the_namespace_removes_what_the_owner_had_elsewhere(herd, kube, ns):
    other = kube.namespace()
    token = herd.ready(f"{ns}/app", serviceAccount={"namespace": other}, **EVERYTHING)

    kube.delete("Namespace", ns)

    eventually(lambda: not kube.managed(other), "everything to be removed")
    assert not kube.accepts(token)
    assert "reconcile.failed" not in [event["what"] for event in herd.audit(ns)]


def test_an_owner_that_a_finalizer_holds_still_stands(herd, kube, ns):
    token = herd.ready(f"{ns}/app")
    kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"finalizers": ["example.com/hold"]}})

    kube.delete("ManagedToken", f"{ns}/app")

    herd.settle()
    assert kube.accepts(token)
    kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"finalizers": None}})
    eventually(lambda: not kube.managed(ns), "everything to be removed")


def test_a_secret_of_that_name_that_someone_else_made_is_left_alone(herd, kube, ns):
    theirs = kube.create("Secret", f"{ns}/app-token", stringData={"token": "theirs"})

    herd.declare(f"{ns}/app")

    assert "secret.name" in condition(herd.wait_for(f"{ns}/app", "Conflict"))["message"]
    assert not kube.anchors(ns)
    kube.delete("ManagedToken", f"{ns}/app")
    eventually(lambda: not kube.managed(ns), "the account to be removed")
    assert kube.get("Secret", f"{ns}/app-token") == theirs


def test_two_owners_do_not_fight_over_one_secret(herd, kube, ns):
    token = herd.ready(f"{ns}/first", secret={"name": "shared"})

    herd.declare(f"{ns}/second", secret={"name": "shared"})

    assert f"ManagedToken {ns}/first" in condition(herd.wait_for(f"{ns}/second", "Conflict"))["message"]
    assert herd.token(f"{ns}/first") == token
    kube.delete("ManagedToken", f"{ns}/first")
    assert claims(herd.token(f"{ns}/second"))["sub"].endswith(":second")


def test_a_role_of_that_name_that_someone_else_made_is_neither_changed_nor_bound(herd, kube, ns):
    theirs = kube.create("Role", f"{ns}/tokenherd:{ns}:app", rules=[READ_PODS | {"resources": ["secrets"]}])

    herd.declare(f"{ns}/app", rules=[READ_PODS])

    herd.wait_for(f"{ns}/app", "Conflict")
    assert kube.get("Role", name_of(theirs)) == theirs
    assert not kube.list("RoleBinding", ns)
    assert kube.accepts(kube.secret(f"{ns}/app-token")["token"])
    kube.delete("Role", name_of(theirs))
    token = herd.token(f"{ns}/app")
    eventually(lambda: kube.allows(token, "get", "pods", ns), "our own Role to act")


def test_an_injected_pull_secret_causes_no_write_and_survives_an_edit(herd, kube, ns):
    token = herd.ready(f"{ns}/app", serviceAccount={"imagePullSecrets": ["old"]})
    uid, mark = kube.uid("ServiceAccount", f"{ns}/app"), herd.mark()

    injected = {"name": "app-dockercfg-x7k2p"}
    kube.patch(
        "ServiceAccount",
        f"{ns}/app",
        {
            "imagePullSecrets": [{"name": "old"}, injected],
            "secrets": [injected],
            "metadata": {"annotations": {"openshift.io/internal-registry-pull-secret-ref": injected["name"]}},
        },
    )
    assert herd.writes_since(mark) == []

    herd.edit(f"{ns}/app", serviceAccount={"imagePullSecrets": ["new"]})
    assert herd.token(f"{ns}/app") == token
    assert pull_secrets(kube, f"{ns}/app") == [injected["name"], "new"]
    account = kube.get("ServiceAccount", f"{ns}/app")
    assert (account["metadata"]["uid"], account["secrets"]) == (uid, [injected])


def test_what_others_add_to_the_secret_causes_no_write_and_survives_a_new_token(herd, kube, ns):
    token, mark = herd.ready(f"{ns}/app"), herd.mark()

    added = {"labels": {"team": "a"}, "annotations": {"note": "b"}}
    kube.patch("Secret", f"{ns}/app-token", {"metadata": added, "stringData": {"extra": "c"}})
    assert herd.writes_since(mark) == []

    kube.delete("ServiceAccount", f"{ns}/app")
    herd.token(f"{ns}/app", other_than=token)
    metadata = kube.get("Secret", f"{ns}/app-token")["metadata"]
    assert (metadata["labels"]["team"], metadata["annotations"]["note"]) == ("a", "b")
    assert kube.secret(f"{ns}/app-token")["extra"] == "c"


def test_a_crowd_can_share_heal_and_leave_one_account_at_once(herd, kube, ns):
    owners = [f"{ns}/app-{index}" for index in range(12)]
    for owner in owners:
        herd.declare(owner, serviceAccount={"name": "all"})
    tokens = [herd.token(owner) for owner in owners]

    kube.delete("ServiceAccount", f"{ns}/all")

    assert all(
        kube.accepts(herd.token(owner, other_than=old)) for owner, old in zip(owners, tokens, strict=True)
    )
    told = [what for what, _ in herd.story(ns)]
    counts = [
        told.count(what) for what in ("serviceaccount.created", "serviceaccount.replaced", "token.issued")
    ]
    assert counts == [2, 12, 24]
    for owner in owners:
        kube.delete("ManagedToken", owner)
    eventually(lambda: not kube.managed(ns), "everything to be removed")


def test_a_refused_binding_stops_neither_the_others_nor_the_token_nor_other_owners(herd, kube, ns):
    with refusing(kube, ns, "rolebindings", "object.roleRef.name == 'edit'"):
        herd.declare(f"{ns}/app", bindings=[{"clusterRole": "edit"}, {"clusterRole": "view"}])

        ready = condition(herd.wait_for(f"{ns}/app", "Forbidden"))
        assert ready["status"] == "False" and "not today" in ready["message"]
        assert [binding["roleRef"]["name"] for binding in kube.list("RoleBinding", ns)] == ["view"]
        token = kube.secret(f"{ns}/app-token")["token"]
        assert kube.accepts(token) and kube.accepts(herd.ready(f"{ns}/neighbour"))
        assert [grant["name"] for grant in herd.told(f"{ns}/app", "token.issued")["grants"]] == ["view"]

    assert herd.token(f"{ns}/app") == token
    told = [what for what, _ in herd.story(f"{ns}/app")]
    assert (told.count("reconcile.failed"), told[-1]) == (1, "reconcile.recovered")
    assert [event["reason"] for event in kube.list("Event", ns) if event["type"] == "Warning"] == [
        "Forbidden"
    ]


def test_a_refused_secret_leaves_no_token_behind_and_does_not_spin(herd, kube, ns):
    def mints():
        return [
            request
            for request in herd.requests()[0]
            if f"{ns}/serviceaccounts/app/token" in request["requestURI"]
        ]

    with refusing(kube, ns, "secrets", "object.metadata.name == 'app-token'"):
        herd.declare(f"{ns}/app")
        herd.wait_for(f"{ns}/app", "Forbidden")
        version = kube.get("ManagedToken", f"{ns}/app")["metadata"]["resourceVersion"]

        tries = eventually(lambda: len(found := mints()) >= 3 and found, "a third try")
        herd.settle()
        assert not kube.anchors(ns)
        assert kube.get("ManagedToken", f"{ns}/app")["metadata"]["resourceVersion"] == version
    assert len({request["requestReceivedTimestamp"][:19] for request in tries}) == len(tries), (
        "one a second at most"
    )

    token = herd.token(f"{ns}/app")
    assert list(kube.anchors(ns)) == [claims(token)["jti"]]


def test_a_secret_that_was_made_immutable_is_reported_and_never_deleted(herd, kube, ns):
    herd.ready(f"{ns}/app")
    frozen = kube.patch("Secret", f"{ns}/app-token", {"immutable": True})

    kube.delete("ServiceAccount", f"{ns}/app")

    assert "immutable" in condition(herd.wait_for(f"{ns}/app", "Conflict"))["message"]
    assert kube.get("Secret", f"{ns}/app-token") == frozen
    kube.delete("Secret", f"{ns}/app-token")
    assert kube.accepts(herd.token(f"{ns}/app"))


def test_two_owners_that_leave_together_do_not_hand_an_account_back_and_forth(herd, kube, ns):
    other = kube.namespace()
    for name in ("a", "b"):
        herd.ready(f"{ns}/{name}", serviceAccount={"name": "both", "namespace": other})
        kube.patch("ManagedToken", f"{ns}/{name}", {"metadata": {"finalizers": ["example.com/hold"]}})

    kube.delete("Namespace", ns)

    eventually(lambda: not kube.managed(other), "the account to go")
    for name in ("a", "b"):
        kube.patch("ManagedToken", f"{ns}/{name}", {"metadata": {"finalizers": None}})
