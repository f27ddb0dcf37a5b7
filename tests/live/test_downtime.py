"""What happens on the cluster while tokenherd, or part of it, is not there."""

from datetime import datetime

import pytest

from tests.support.faults import age_token
from tests.support.herd import CRD
from tests.support.kube import claims, name_of, versions
from tests.support.waiting import eventually

EVERYTHING = {
    "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}],
    "bindings": [{"clusterRole": "view", "clusterWide": True}],
}


def seconds_to_renewal(owner):
    status = owner["status"]
    renew_at, expires_at = (
        datetime.fromisoformat(status[key]).timestamp() for key in ("renewAt", "expiresAt")
    )
    return renew_at - (expires_at - 24 * 3600)


@pytest.mark.slow
def test_at_rest_a_restart_of_everything_writes_nothing(own_herd, kube, ns):
    herd = own_herd
    herd.start()
    kube.create("Secret", f"{ns}/blocked-token")
    herd.ready(f"{ns}/app", **EVERYTHING)
    herd.declare(f"{ns}/blocked")
    herd.declare(f"{ns}/waiting", serviceAccount={"create": False})
    herd.wait_for(f"{ns}/blocked", "Conflict")
    herd.wait_for(f"{ns}/waiting", "ServiceAccountNotFound")
    mark, told = herd.mark(), len(herd.audit())

    herd.stop()
    herd.nats.restart()
    _, reconciler = herd.start()
    for name in ("app", "blocked", "waiting"):
        herd.wake("ManagedToken", f"{ns}/{name}")

    assert herd.writes_since(mark) == []
    assert reconciler.metric("tokenherd_pass_duration_seconds_count") >= 3, "each owner was looked at"
    assert len(herd.audit()) == told


@pytest.mark.slow
def test_losing_all_nats_data_loses_only_history(own_herd, kube, ns):
    herd = own_herd
    watcher, reconciler = herd.start()
    token, mark = herd.ready(f"{ns}/app", **EVERYTHING), herd.mark()

    herd.nats.wipe()

    watcher.wait_to_say("watching", times=2)
    reconciler.wait_to_say("reconciling", times=2)
    assert herd.writes_since(mark) == []
    assert herd.audit() == []
    kube.delete("ServiceAccount", f"{ns}/app")
    assert kube.accepts(herd.token(f"{ns}/app", other_than=token))
    herd.told(f"{ns}/app", "token.invalidated", tokenID=claims(token)["jti"])


@pytest.mark.slow
def test_what_happened_while_it_was_down_is_caught_up_on(own_herd, kube, ns):
    for wiped in (False, True):
        herd, gone = own_herd, kube.namespace()
        herd.start()
        names = [f"{ns}/{name}-{wiped:d}" for name in ("deleted", "remade", "replaced")]
        tokens = {name: herd.ready(name, **EVERYTHING) for name in (*names, f"{gone}/app")}
        uids = {name: kube.uid("ServiceAccount", name) for name in names}
        deleted, remade, replaced = names
        herd.stop()

        kube.delete("ServiceAccount", deleted)
        kube.delete("ServiceAccount", remade)
        kube.create("ServiceAccount", remade)
        kube.delete("ManagedToken", replaced)
        herd.declare(replaced, **EVERYTHING)
        kube.delete("ManagedToken", f"{gone}/app")
        if wiped:
            herd.nats.wipe()
        herd.start()

        for name in names:
            assert kube.accepts(herd.token(name, other_than=tokens[name]))
        eventually(lambda gone=gone: not kube.managed(gone), "the deleted owner's objects to go")
        assert not any(map(kube.accepts, tokens.values()))
        for name in (deleted, remade):
            herd.told(name, "serviceaccount.replaced", previousUID=uids[name])
            herd.told(name, "token.invalidated", tokenID=claims(tokens[name])["jti"])
            herd.told(name, "token.issued", previousTokenID=claims(tokens[name])["jti"])
        herd.told(replaced, "token.revoked", reason="OwnerReplaced", tokenID=claims(tokens[replaced])["jti"])
        assert kube.uid("ServiceAccount", replaced) == uids[replaced]
        herd.stop()


def test_an_account_is_handed_to_an_owner_that_has_not_joined_yet(own_herd, kube, ns):
    herd = own_herd
    herd.start()
    herd.ready(f"{ns}/old", serviceAccount={"name": "kept"})
    uid = kube.uid("ServiceAccount", f"{ns}/kept")
    herd.stop()
    other = kube.namespace()
    herd.declare(f"{other}/new", serviceAccount={"name": "kept", "namespace": ns, "create": False})
    kube.delete("ManagedToken", f"{ns}/old")

    # With no watcher, the bus knows nothing of the new owner.
    herd.bus.publish(f"tokenherd.changes.object.local.managedtoken.{ns}.old", b"")
    herd.start("reconciler")
    herd.wake("ManagedToken", f"{ns}/old")

    herd.told(f"{ns}/old", "secret.deleted")
    herd.settle()
    assert kube.uid("ServiceAccount", f"{ns}/kept") == uid
    herd.start("watcher")
    herd.token(f"{other}/new")
    kube.delete("ManagedToken", f"{other}/new")
    eventually(lambda: not kube.managed(ns), "the account to go with its heir")


@pytest.mark.slow
def test_the_renewal_timer_outlives_restarts_and_needs_no_watcher(own_herd, kube, ns):
    herd = own_herd
    herd.start()
    first = herd.ready(f"{ns}/app")
    herd.stop("reconciler")
    owner = kube.get("ManagedToken", f"{ns}/app")
    age = int(datetime.now().astimezone().timestamp()) - claims(first)["iat"]
    age_token(kube, f"{ns}/app-token", int(seconds_to_renewal(owner)) - age - 12)
    herd.start("reconciler")
    eventually(
        lambda: kube.get("ManagedToken", f"{ns}/app")["status"] != owner["status"], "the earlier renewAt"
    )
    herd.settle()
    renew_at = kube.get("ManagedToken", f"{ns}/app")["status"]["renewAt"]

    herd.stop()
    herd.nats.restart()
    herd.start("reconciler")

    assert kube.accepts(herd.token(f"{ns}/app", other_than=first))
    assert herd.story(f"{ns}/app")[-1] == ("token.issued", "RenewalDue")
    assert datetime.fromisoformat(herd.audit(ns)[-1]["time"]) >= datetime.fromisoformat(renew_at)
    assert kube.accepts(first)


@pytest.mark.slow
def test_deleting_the_crd_kills_no_token_and_nor_does_putting_it_back(own_herd, kube, ns):
    herd = own_herd
    watcher, _ = herd.start()
    token = herd.ready(f"{ns}/app", **EVERYTHING)
    herd.settle()
    before = versions(kube.managed(ns))

    try:
        kube.remove_crd("managedtokens.tokenherd.io")
        assert "tokenherd crds" in watcher.wait_to_say("waiting for the list of managedtokens")["why"]
        herd.settle()
        herd.stop()
        herd.start()
        herd.settle()
        assert versions(kube.managed(ns)) == before
    finally:
        kube.install_crd(CRD)

    herd.ready(f"{kube.namespace()}/newcomer")
    herd.stop("watcher")
    herd.start("watcher")
    herd.settle()
    assert versions(kube.managed(ns)) == before
    assert kube.accepts(token)


def test_a_restored_backup_waits_for_its_owner_and_is_adopted(own_herd, kube, ns):
    herd = own_herd
    herd.start()
    first = herd.ready(f"{ns}/app", **EVERYTHING)
    backup = kube.managed(ns)
    kube.delete("ManagedToken", f"{ns}/app")
    eventually(lambda: not kube.managed(ns), "everything to be removed")
    herd.settle()

    restored = {(item["kind"], name_of(item)): kube.copy(item)["metadata"]["uid"] for item in backup}
    herd.settle()
    assert versions(kube.managed(ns)).keys() == restored.keys()
    herd.declare(f"{ns}/app", **EVERYTHING)

    assert kube.accepts(herd.token(f"{ns}/app", other_than=first))
    kept = {key: uid for key, uid in restored.items() if "anchor" not in key[1]}
    assert {key: kube.uid(*key) for key in kept} == kept


def test_another_installation_leaves_our_objects_alone(own_herd, kube, ns):
    herd = own_herd
    herd.start()
    token = herd.ready(f"{ns}/app", **EVERYTHING)
    herd.stop()
    before = versions(kube.managed(ns))
    kube.delete("ManagedToken", f"{ns}/app")
    herd.nats.wipe()

    herd.start(TOKENHERD_NAME="other", TOKENHERD_RESTORE_GRACE="0s")

    herd.settle()
    assert versions(kube.managed(ns)) == before and kube.accepts(token)
