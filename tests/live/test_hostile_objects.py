"""No object, source or full store stops the watcher, and health says what is wrong."""

import secrets

import pytest

from tests.support import upstream
from tests.support.herd import Herd
from tests.support.waiting import eventually
from tokenherd.embedded_nats.folders import write_private
from tokenherd.sandbox import NatsServer

RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


def heals(herd, where):
    token = herd.token(where)
    herd.kube.delete("ServiceAccount", where)
    return herd.kube.accepts(herd.token(where, other_than=token))


def test_hostile_metadata_ends_neither_a_watch_nor_a_list(own_herd, kube, ns):
    watcher, _ = own_herd.start()
    own_herd.ready(f"{ns}/app")
    huge = {"apiVersion": "v1", "kind": "Pod", "uid": "1", "name": secrets.token_hex(700_000)}
    nested = '{"f:a":' * 9000 + "{}" + "}" * 9000
    manager = '{"manager":"m","operation":"Update","apiVersion":"v1","fieldsType":"FieldsV1","fieldsV1":'
    manager += nested + "}"

    kube.create("ServiceAccount", f"{ns}/huge", {"ownerReferences": [huge]})
    own_herd.kube.create("ManagedToken", f"{ns}/large", {"ownerReferences": [huge]}, spec={})
    kube.call(
        "POST",
        kube.path("Role", ns),
        json={"metadata": {"name": secrets.token_hex(300_000)}},
        allow=range(400, 600),
    )
    deep = kube.http.post(
        kube.sandbox.server + kube.path("ServiceAccount", ns),
        data=f'{{"metadata":{{"name":"deep","managedFields":[{manager}]}}}}',
        headers={"Content-Type": "application/json"},
    )
    try:
        assert len(deep.text) > len(nested)
        own_herd.ready(f"{ns}/guest", serviceAccount={"name": "deep", "create": False})
        assert heals(own_herd, f"{ns}/app") and watcher.returncode is None
        own_herd.stop("watcher")
        own_herd.nats.wipe()
        own_herd.start("watcher")
        assert heals(own_herd, f"{ns}/app")
        assert max(len(message.data) for message in own_herd.bus.messages("TOKENHERD_CHANGES")) <= 16 * 1024
    finally:
        for kind in ("ManagedToken", "ServiceAccount", "Role"):
            kube.http.delete(kube.sandbox.server + kube.path(kind, ns))


@pytest.mark.slow
def test_a_source_that_may_not_be_listed_holds_up_no_other(kube, ns):
    kube.install_crd(upstream.addon_crd("v1beta1"))
    role = "tokenherd-watcher"
    rules = kube.get("ClusterRole", role)["rules"]
    kube.patch(
        "ClusterRole",
        role,
        {"rules": [r for r in rules if upstream.ADDON_GROUP not in r.get("apiGroups", ())]},
    )
    try:
        with Herd(kube, TOKENHERD_SOURCES="managedtoken,addon") as herd:
            upstream.make_addon(kube, f"{ns}/agent")
            watcher, _ = herd.start()

            herd.ready(f"{ns}/app")

            assert heals(herd, f"{ns}/app")
            (trouble,) = watcher.fetch("/readyz").text.splitlines()
            assert "managedclusteraddons" in trouble and "forbidden" in trouble
            kube.patch("ClusterRole", role, {"rules": rules})
            eventually(lambda: kube.get("ServiceAccount", f"{ns}/agent-agent"), "the add-on to be served")
            eventually(lambda: watcher.fetch("/readyz").ok, "readiness")
    finally:
        kube.patch("ClusterRole", role, {"rules": rules})
        kube.remove_crd(upstream.ADDONS)


@pytest.fixture
def small_herd(kube):
    with Herd(kube, nats=NatsServer(kube.sandbox.tools.nats_server), TOKENHERD_AUDIT_MAX_SIZE="0") as herd:
        config = herd.nats.folder / "nats.conf"
        write_private(config, config.read_text() + "jetstream { max_file_store: 200KB }\n")
        herd.nats.restart()
        yield herd


def test_a_setting_that_nats_refuses_is_reported_and_stops_no_work(small_herd, ns):
    small_herd.start("watcher")
    reconciler = small_herd.launch("reconciler", TOKENHERD_AUDIT_MAX_SIZE="1Gi")

    assert small_herd.ready(f"{ns}/app")

    eventually(lambda: "cannot apply" in reconciler.fetch("/readyz").text, "the report")


def test_other_peoples_objects_take_no_room(own_herd, kube, ns):
    own_herd.start()
    names = [secrets.token_hex(100) for _ in range(1000)]

    kube.create("Role", f"{ns}/large", rules=[RULES[0] | {"resourceNames": names}])
    kube.create("ServiceAccount", f"{ns}/large", imagePullSecrets=[{"name": name} for name in names])

    own_herd.settle()
    (account,) = (m for m in own_herd.bus.messages("TOKENHERD_CHANGES") if m.subject.endswith(f"{ns}.large"))
    assert ".serviceaccount." in account.subject and len(account.data) < 300
    kube.delete("Role", f"{ns}/large")


@pytest.mark.slow
def test_a_full_store_is_reported_steadily_and_recovers_once_the_cause_is_gone(small_herd, kube, ns):
    watcher, _ = small_herd.start()
    small_herd.ready(f"{ns}/app")
    mark = small_herd.mark()

    def fill(number):
        labels = {f"l{each}": secrets.token_hex(30) for each in range(150)}
        return kube.create("Namespace", f"{ns}-{number}", {"labels": labels})["metadata"]["name"], labels

    filled = [fill(number) for number in range(30)]

    eventually(lambda: "store is full" in watcher.fetch("/readyz").text, "the report")
    kube.delete("ServiceAccount", f"{ns}/app")
    refusals = len(watcher.said("waiting for"))
    with pytest.raises(AssertionError):
        eventually(lambda: watcher.fetch("/readyz").ok, "a flap", timeout=12)
    assert len(watcher.said("waiting for")) == refusals
    assert not [request for request in small_herd.requests(mark)[0] if request["verb"] == "list"]

    for name, labels in filled:
        kube.patch("Namespace", name, {"metadata": {"labels": dict.fromkeys(labels)}})

    eventually(lambda: kube.get("ServiceAccount", f"{ns}/app"), "the repair")
    for service in small_herd.running():
        eventually(lambda service=service: service.fetch("/readyz").ok, "readiness")
