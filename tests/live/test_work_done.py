"""How much work tokenherd does at rest and under failure: lists, reconciles, resyncs and timers."""

import signal
import threading
import time

import pytest

from tests.chaos.gateway import Trap, gateway_to
from tests.support import upstream
from tests.support.faults import tripwire
from tests.support.herd import Herd, kubeconfig_text
from tests.support.waiting import eventually

RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


def lists_since(herd, mark):
    requests = herd.requests(mark)[0]
    return [request["requestURI"].partition("?")[0] for request in requests if request["verb"] == "list"]


def requests_made(herd):
    return herd.bus.consumer("TOKENHERD_WORK", "bulk").delivered.consumer_seq


def timer_of(herd, where):
    namespace, name = where.split("/")
    entry = herd.bus.last(
        "TOKENHERD_JOURNAL", f"tokenherd.journal.owner.local.managedtoken.{namespace}.{name}"
    )
    return entry["requeue_at"] - time.time()


@pytest.mark.slow
def test_a_watch_that_is_reset_resumes_with_no_list_and_no_resync(own_herd, kube, ns):
    with gateway_to(kube.sandbox) as gateway:
        watcher = own_herd.start(
            "watcher", KUBECONFIG=own_herd.kubeconfig("watcher", gateway.url, gateway.ca_pem)
        )
        own_herd.start("reconciler")
        first = own_herd.ready(f"{ns}/app")
        count = len(gateway.watches)
        mark, reconciles = own_herd.mark(), own_herd.passes()

        for _ in range(3):
            for watch in (before := gateway.watches.copy()):
                gateway.drop(watch)
            eventually(lambda before=before: len(gateway.watches - before) == count, "new watches")

        assert (lists_since(own_herd, mark), own_herd.passes()) == ([], reconciles)
        assert watcher.metric("tokenherd_resyncs_total") == 1 and not watcher.said("waiting for")
        for watch in gateway.watches.copy():
            gateway.drop(watch)
        kube.delete("ServiceAccount", f"{ns}/app")
        assert kube.accepts(own_herd.token(f"{ns}/app", other_than=first))


@pytest.mark.slow
def test_at_rest_neither_a_resync_nor_a_restart_reconciles_an_owner(kube, ns):
    kube.install_crd(upstream.addon_crd("v1beta1"))
    kube.install_crd(upstream.DEFINITION_CRD)
    with Herd(kube, TOKENHERD_SOURCES="managedtoken,addon,rbacdefinition,kubesphere") as herd:
        herd.start()
        kube.create("Role", f"{ns}/reader", rules=RULES)
        kube.create("ServiceAccount", f"{ns}/theirs", {"annotations": {upstream.ROLE_ANNOTATION: "reader"}})
        herd.ready(f"{ns}/app", rules=RULES, bindings=[{"clusterRole": "view"}, {"role": "reader"}])
        herd.ready(f"{ns}/guest", serviceAccount={"name": "theirs", "create": False})
        for number in range(10):  # More than an object's marks enqueue.
            herd.ready(f"{ns}/sharer-{number}", serviceAccount={"name": "shared"})
        upstream.make_addon(kube, f"{ns}/agent")
        upstream.make_addon(kube, f"{ns}/idle", driver="csr")
        selector = {"matchLabels": {"team": ns}}
        grant = {"clusterRole": "view", "namespaceSelector": selector}
        entry = {"name": "all", "subjects": [{"kind": "User", "name": "ann"}], "roleBindings": [grant]}
        kube.create("RBACDefinition", ns, rbacBindings=[entry])
        team = kube.namespace({"team": ns})
        eventually(lambda: kube.list("RoleBinding", team), "the definition's binding")
        reconciles = herd.passes()
        herd.stop("watcher")

        watcher = herd.start("watcher", TOKENHERD_RESYNC="1s")
        for namespace in (ns, team):
            kube.patch("Namespace", namespace, {"metadata": {"labels": {"unrelated": "edit"}}})
        kube.namespace()
        eventually(lambda: watcher.metric("tokenherd_resyncs_total") >= 3, "resyncs")

        # The daily reconcile of one of them may fall into these seconds.
        assert herd.passes() <= reconciles + 1
        herd.stop("watcher")
        herd.start("watcher")
        reconciles = herd.passes()
        kube.patch("Namespace", team, {"metadata": {"labels": {"unrelated": "again"}}})
        assert herd.passes() == reconciles
        kube.patch("Namespace", team, {"metadata": {"labels": {"team": None}}})
        eventually(lambda: not kube.list("RoleBinding", team), "the binding to go")
        token = herd.token(f"{ns}/sharer-9")
        kube.delete("ServiceAccount", f"{ns}/shared")
        herd.token(f"{ns}/sharer-9", other_than=token)
    kube.remove_crd(upstream.ADDONS)
    kube.remove_crd(upstream.DEFINITIONS)


@pytest.mark.slow
def test_an_owner_has_one_timer_however_often_it_was_repaired(own_herd, kube, ns):
    own_herd.start()
    token = own_herd.ready(f"{ns}/app", rules=RULES)

    for _ in range(3):
        kube.delete("ServiceAccount", f"{ns}/app")
        token = own_herd.token(f"{ns}/app", other_than=token)
        kube.delete("Role", f"{ns}/tokenherd:{ns}:app")
    own_herd.settle()

    waiting = [message.subject for message in own_herd.bus.messages("TOKENHERD_WORK")]
    assert waiting == [f"tokenherd.work.timer.local.managedtoken.{ns}.app"]
    assert timer_of(own_herd, f"{ns}/app") > 16 * 3600


@pytest.mark.slow
def test_a_backlog_delays_neither_a_timer_nor_a_deletion(own_herd, kube, ns):
    crowd, released = kube.namespace(), threading.Event()
    with tripwire(kube.sandbox) as wire:
        own_herd.start("watcher")
        own_herd.start("reconciler", KUBECONFIG=own_herd.kubeconfig("reconciler", wire.url, wire.ca_pem))
        doomed, first = own_herd.ready(f"{ns}/doomed"), own_herd.ready(f"{ns}/app", token={"overlap": "4s"})
        kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"annotations": {"tokenherd.io/rotate": "1"}}})
        own_herd.token(f"{ns}/app", other_than=first)
        wire.hold = (crowd, released)
        for number in range(800):
            own_herd.wake("ManagedToken", f"{crowd}/app-{number}")

        kube.delete("ManagedToken", f"{ns}/doomed")

        deleted = own_herd.told(f"{ns}/doomed", "token.revoked")["causedBy"]
        assert (deleted["kind"], deleted["name"], deleted["change"]) == ("ManagedToken", "doomed", "deleted")
        assert own_herd.told(f"{ns}/app", "token.revoked")["causedBy"] == {"change": "timer"}
        assert own_herd.bus.consumer("TOKENHERD_WORK", "bulk").num_pending > 0 and not kube.accepts(doomed)
        own_herd.running("reconciler")[0].kill()
        released.set()


def test_deleting_a_managedtoken_lists_none_cluster_wide(own_herd, kube, ns):
    own_herd.start()
    own_herd.ready(f"{ns}/app")
    mark = own_herd.mark()

    kube.delete("ManagedToken", f"{ns}/app")

    own_herd.told(ns, "serviceaccount.deleted")
    listed = eventually(lambda: lists_since(own_herd, mark), "the API server's log")
    assert kube.path("ManagedToken", ns) in listed and kube.path("ManagedToken") not in listed


@pytest.mark.parametrize("wiped", [False, True])
def test_a_token_that_died_with_its_account_names_that_deletion(own_herd, kube, ns, wiped):
    own_herd.start()
    first, old = own_herd.ready(f"{ns}/app"), kube.uid("ServiceAccount", f"{ns}/app")
    owner = {"cluster": "local", "kind": "ManagedToken", "namespace": ns, "name": "app"}
    created = owner | {"uid": kube.uid("ManagedToken", f"{ns}/app"), "change": "created"}
    assert own_herd.told(ns, "token.issued")["causedBy"] == created
    own_herd.settle()
    own_herd.stop(*(("watcher", "reconciler") if wiped else ("reconciler",)))

    for _ in range(2):
        kube.delete("ServiceAccount", f"{ns}/app")
        kube.create("ServiceAccount", f"{ns}/app")
    kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"labels": {"later": "change"}}})
    if wiped:
        own_herd.nats.wipe()
    own_herd.start(*(("watcher", "reconciler") if wiped else ("reconciler",)))

    own_herd.token(f"{ns}/app", other_than=first)
    deleted = owner | {"kind": "ServiceAccount", "uid": old, "change": "deleted"}
    for what in ("token.invalidated", "serviceaccount.replaced"):
        assert own_herd.told(ns, what)["causedBy"] == deleted
    assert own_herd.told(ns, "token.issued", reason="ServiceAccountReplaced")["causedBy"] == deleted


@pytest.mark.slow
def test_a_revocation_is_retried_through_a_server_that_is_starting(own_herd, kube, ns):
    with gateway_to(kube.sandbox) as gateway:
        own_herd.start("watcher")
        own_herd.start(
            "reconciler", KUBECONFIG=own_herd.kubeconfig("reconciler", gateway.url, gateway.ca_pem)
        )
        own_herd.ready(f"{ns}/app")
        own_herd.settle()
        for status in (500, 404, 404):
            gateway.lay(Trap(lambda request: request.path.endswith("/managedtokens/app"), answer=status))

        kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"annotations": {"tokenherd.io/revoke": "1"}}})

        assert own_herd.told(ns, "token.revoked")["causedBy"]["change"] == "updated"


@pytest.mark.slow
def test_the_address_of_a_reconciler_that_has_stopped_does_not_stay(own_herd, kube, ns):
    own_herd.start("watcher")
    with gateway_to(kube.sandbox) as gateway:
        lasting = own_herd.start("reconciler", TOKENHERD_RESYNC="1s")
        lasting.signal(signal.SIGSTOP)
        other = own_herd.start(
            "reconciler", KUBECONFIG=own_herd.kubeconfig("reconciler", gateway.url, gateway.ca_pem)
        )
        own_herd.ready(f"{ns}/app")
        assert gateway.url in kube.secret(f"{ns}/app-token")["kubeconfig"]
        other.stop()

    lasting.signal(signal.SIGCONT)

    eventually(
        lambda: kube.sandbox.server in kube.secret(f"{ns}/app-token")["kubeconfig"], "the right address"
    )


@pytest.mark.slow
def test_owners_on_a_cluster_that_is_gone_rest_and_are_served_when_it_returns(kube, ns):
    def register(token):
        kube.delete("Secret", "tokenherd/edge")
        text = kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, token)
        labels = {"labels": {"tokenherd.io/cluster": "edge"}}
        kube.create("Secret", "tokenherd/edge", labels, stringData={"kubeconfig": text})

    with Herd(kube, TOKENHERD_NAME="hub", TOKENHERD_NAMESPACE="tokenherd", TOKENHERD_RESYNC="1s") as herd:
        register(kube.sandbox.admin_token)
        watcher, _ = herd.start()
        herd.ready(f"{ns}/app", cluster="edge")
        kube.delete("Secret", "tokenherd/edge")
        herd.wait_for(f"{ns}/app", "ClusterUnknown")
        herd.settle()
        resyncs, before = watcher.metric("tokenherd_resyncs_total"), requests_made(herd)

        eventually(lambda: watcher.metric("tokenherd_resyncs_total") >= resyncs + 4, "resyncs")

        assert requests_made(herd) - before <= 1, "the cluster's removal may be published late"
        register(kube.sandbox.admin_token)
        herd.wait_for(f"{ns}/app", "Delivered")
        kube.delete("Secret", "tokenherd/edge")
