"""Several watchers: how they share the clusters, and take over from each other.

The other clusters are names for one more API server, each with a token of its own. Its audit log then tells
which watcher asked about which.
"""

import json
import signal
import time
from collections import Counter
from types import SimpleNamespace

import anyio
import pytest

from tests.chaos.gateway import Trap, gateway_to, is_write
from tests.support.herd import Herd, kubeconfig_text, tokenherd
from tests.support.kube import Kube, claims
from tests.support.waiting import eventually
from tokenherd.bus import cache, kv
from tokenherd.bus.connection import connect
from tokenherd.bus.streams import CHANGES, ensure_streams
from tokenherd.model.bus.leases import Leases
from tokenherd.model.settings import Settings
from tokenherd.sandbox import ReservedPort, Sandbox
from tokenherd.watcher.cache_writer import CacheWriter
from tokenherd.watcher.leases import RECORD, Deposed, LeaseHolder

EDGES = ("east", "north", "west")


@pytest.fixture(scope="module")
def edge(tools):
    with Sandbox(tools, nats=False, controller_manager=False, audit_log=True) as sandbox:
        client = Kube(sandbox)
        client.kubectl("apply", "-f", "-", stdin=tokenherd("crds", "--remote", "--name", "hub").stdout)
        yield client


class Fleet:
    def __init__(self, herd, edge, ns, names=EDGES):
        self.herd, self.edge, self.ns, self._names = herd, edge, ns, names
        self.logins = {}  # By token id: the watcher's number and the cluster.
        self.watchers = []
        edge.create("Namespace", ns)
        self.add_reconciler()

    def add_reconciler(self, way=None):
        return self.herd.start("reconciler", TOKENHERD_CLUSTERS=self._clusters("reconciler", way))

    def _clusters(self, who, way=None):
        server, ca_pem = way or (self.edge.sandbox.server, self.edge.sandbox.ca_pem)
        paths = {name: self.herd.folder / f"{name}-{who}" for name in self._names}
        for name, path in paths.items():
            token = self.edge.mint("tokenherd/tokenherd-hub")
            self.logins[claims(token)["jti"]] = who, name
            path.write_text(kubeconfig_text(server, ca_pem, token))
        return ",".join(f"{name}={path}" for name, path in paths.items())

    def add_watcher(self, way=None, **environment):
        clusters = self._clusters(len(self.watchers), way)
        self.watchers.append(self.herd.start("watcher", TOKENHERD_CLUSTERS=clusters, **environment))
        return self.watchers[-1]

    def holders(self, *loads):
        """By cluster, once the watchers have so many each and know it."""

        def spread():
            running = self.herd.running("watcher")
            assert sorted(each.metric("tokenherd_watched_clusters") for each in running) == list(loads)
            named = {line["watcher"]: each for each in running for line in each.said("took over")}
            found = self.herd.bus.last("TOKENHERD_JOURNAL", RECORD)["holders"]
            assert sorted(Counter(found.values()).values()) == list(loads)
            return {cluster: named[holder] for cluster, holder in found.items()}

        return eventually(spread, f"a spread of {loads}")

    def listers(self):
        """Of the other clusters: each watcher's number, with each cluster that it has listed."""
        asked = (json.loads(line) for line in self.edge.requests_logged() if '"verb":"list"' in line)
        ids = (
            each["user"].get("extra", {}).get("authentication.kubernetes.io/credential-id") for each in asked
        )
        found = (self.logins.get(each[0].removeprefix("JTI=")) for each in ids if each)
        return {each for each in found if each and each[0] != "reconciler"}

    def declare(self, *clusters):
        self.tokens = {name: self.herd.ready(f"{self.ns}/{name}", cluster=name) for name in clusters}
        self.herd.settle()

    def kube_of(self, cluster):
        return self.herd.kube if cluster == "local" else self.edge

    def heal(self, *clusters):
        """Deletes their accounts, and waits for working tokens."""
        for name in clusters:
            self.kube_of(name).delete("ServiceAccount", f"{self.ns}/{name}")
        for name in clusters:
            self.tokens[name] = self.herd.token(f"{self.ns}/{name}", other_than=self.tokens[name])
            assert self.kube_of(name).accepts(self.tokens[name])

    def cached_uid(self, cluster):
        subject = f"tokenherd.changes.object.{cluster}.serviceaccount.{self.ns}.{cluster}"
        return (self.herd.bus.last("TOKENHERD_CHANGES", subject) or {}).get("snapshot", {}).get("uid")


@pytest.fixture
def fleet(kube, edge, ns):
    with Herd(kube, TOKENHERD_NAME="hub") as herd:
        yield Fleet(herd, edge, ns)


@pytest.mark.slow
def test_each_cluster_has_one_watcher_and_at_rest_nothing_is_reconciled(fleet, kube):
    herd, first = fleet.herd, fleet.add_watcher(TOKENHERD_RESYNC="1s")
    fleet.declare("local", *EDGES)
    mark = herd.mark()

    second = fleet.add_watcher(TOKENHERD_RESYNC="1s")

    holders = fleet.holders(2, 2)
    moved = {(1, cluster) for cluster, holder in holders.items() if holder is second}
    eventually(lambda: moved <= fleet.listers(), "its lists")
    fleet.heal("local", *EDGES)
    assert holders["local"] is first and fleet.listers() == moved | {(0, cluster) for cluster in EDGES}
    asked = [each for each in herd.requests(mark)[0] if each["user"]["username"].endswith("watcher")]
    assert "list" not in {each["verb"] for each in asked}
    assert second.fetch("/readyz").ok and "tokenherd_managedtokens" not in second.fetch("/metrics").text
    for cluster in EDGES:
        cause = herd.told(f"{fleet.ns}/{cluster}", "token.invalidated")["causedBy"]
        assert (cause["cluster"], cause["change"]) == (cluster, "deleted")

    def rest():
        resyncs = first.metric("tokenherd_resyncs_total")
        eventually(lambda: first.metric("tokenherd_resyncs_total") >= resyncs + 2, "resyncs")
        return herd.passes(), herd.bus.stream("TOKENHERD_JOURNAL").state.last_seq

    assert rest() == rest()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "has_local"),
    [(signal.SIGTERM, True), (signal.SIGKILL, True), (signal.SIGKILL, False)],
    ids=["stop", "kill", "kill-other"],
)
def test_another_takes_over_without_waiting_for_a_lease(fleet, how, has_local):
    watchers = [fleet.add_watcher(), fleet.add_watcher()]
    fleet.holders(2, 2)
    fleet.declare("local", *EDGES)
    leaving, staying = watchers if has_local else reversed(watchers)
    began = time.monotonic()

    leaving.signal(how)

    fleet.heal("local", *EDGES)
    assert time.monotonic() - began < 10, "which is how long a silent watcher keeps its leases"
    eventually(lambda: leaving.returncode is not None, "its end")
    assert set(fleet.holders(4).values()) == {staying} and not staying.said("waiting for")


@pytest.mark.slow
def test_a_watcher_with_many_clusters_hands_them_over_a_few_at_a_time_before_it_stops(kube, edge, ns):
    with Herd(kube, TOKENHERD_NAME="hub") as herd:
        fleet = Fleet(herd, edge, ns, [f"edge-{number}" for number in range(23)])
        leaving, staying = fleet.add_watcher(), fleet.add_watcher()
        fleet.holders(12, 12)
        fleet.declare("edge-0")
        before = len(staying.said("took over"))

        leaving.signal(signal.SIGTERM)

        eventually(lambda: leaving.returncode == 0, "its end")
        assert set(fleet.holders(24).values()) == {staying}
        taken = [line["clusters"].split(", ") for line in staying.said("took over")[before:]]
        assert len(taken[0]) == 5 and "local" in taken[-1] and sum(map(len, taken)) == 12
        fleet.heal("edge-0")


@pytest.mark.slow
def test_a_frozen_watcher_is_deposed_and_wakes_without_harm(fleet):
    frozen, other = fleet.add_watcher(), fleet.add_watcher()
    its = [cluster for cluster, holder in fleet.holders(2, 2).items() if holder is frozen]
    fleet.declare(*its)
    began = time.monotonic()

    frozen.signal(signal.SIGSTOP)

    fleet.heal(*its)
    assert time.monotonic() - began < 20
    fleet.heal(*its)  # Its sockets now hold two outdated states of each account.
    uids = [fleet.kube_of(name).uid("ServiceAccount", f"{fleet.ns}/{name}") for name in its]
    eventually(lambda: list(map(fleet.cached_uid, its)) == uids, "the cache")

    def entries():
        found = fleet.herd.bus.messages("TOKENHERD_CHANGES", f"*.*.object.*.serviceaccount.{fleet.ns}.*")
        return {
            each.subject: each.seq
            for each in found
            if each.subject.split(".")[3] == each.subject.split(".")[-1]
        }

    before = entries()
    frozen.signal(signal.SIGCONT)
    assert fleet.holders(2, 2)["local"] is other
    fleet.herd.settle()
    assert entries() == before and len(before) == 2
    fleet.heal(*its)


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["local", "edges"])
def test_a_watcher_gives_up_what_only_another_reaches_until_it_does_again(fleet, lost):
    sandbox = fleet.kube_of(lost).sandbox
    behind = SimpleNamespace(server=sandbox.server, ca_pem=sandbox.ca_pem)
    with gateway_to(behind) as gateway, ReservedPort() as closed:
        way = gateway.url, gateway.ca_pem
        settings = {"KUBECONFIG": fleet.herd.kubeconfig("watcher", *way)} if lost == "local" else {"way": way}
        cut_off, other = fleet.add_watcher(**settings), fleet.add_watcher()
        its = [cluster for cluster, holder in fleet.holders(2, 2).items() if holder is cut_off]
        fleet.declare(*its)

        behind.server = f"https://127.0.0.1:{closed}"
        gateway.cut_watches()

        fleet.heal(*its)
        if lost == "local":
            assert fleet.holders(2, 2)["local"] is other
            eventually(lambda: "the API server" in cut_off.fetch("/readyz").text, "it to be unready")
        else:
            assert fleet.holders(1, 3) == {"local": cut_off} | dict.fromkeys(EDGES, other)
        behind.server = sandbox.server
        fleet.holders(2, 2)
        eventually(lambda: cut_off.fetch("/readyz").ok, "it to be ready")
        fleet.heal(*its)


@pytest.mark.slow
def test_a_cluster_that_nobody_reaches_stays_with_its_watcher(fleet, edge):
    watchers = [fleet.add_watcher(), fleet.add_watcher()]
    before = fleet.holders(2, 2)
    fleet.declare(*EDGES)
    moves = [each.said("took over") for each in watchers]

    edge.sandbox.stop_apiserver()
    try:
        for each in watchers:
            each.wait_to_say("waiting for the cluster")
        fleet.herd.wait_for(f"{fleet.ns}/east", "ClusterUnreachable")
    finally:
        edge.sandbox.start_apiserver()

    fleet.heal(*EDGES)
    assert fleet.holders(2, 2) == before and [each.said("took over") for each in watchers] == moves


@pytest.mark.slow
@pytest.mark.parametrize("where", ["local", "another watcher's"])
def test_an_entry_that_its_watcher_never_saw_hides_a_deletion_only_until_a_resync(fleet, where):
    """As one that a deposed watcher wrote late, or that a replica lacked at a takeover."""
    herd, first = fleet.herd, fleet.add_watcher(TOKENHERD_RESYNC="1s")
    fleet.add_watcher(TOKENHERD_RESYNC="1s")
    others = [cluster for cluster, holder in fleet.holders(2, 2).items() if holder is not first]
    fleet.declare(name := "local" if where == "local" else others[0])
    subject = f"{cache.OBJECTS}{name}.serviceaccount.{fleet.ns}.{name}"
    entry = herd.bus.last(CHANGES, subject)
    herd.stop("reconciler")
    fleet.kube_of(name).delete("ServiceAccount", f"{fleet.ns}/{name}")
    eventually(lambda: not fleet.cached_uid(name), "the tombstone")

    herd.bus.publish(subject, entry)
    fleet.add_reconciler()

    assert fleet.kube_of(name).accepts(herd.token(f"{fleet.ns}/{name}", other_than=fleet.tokens[name]))


@pytest.mark.slow
def test_a_reconciler_that_is_stopping_goes_on_with_its_work_on_another_cluster(fleet, edge):
    fleet.add_watcher()
    fleet.herd.stop("reconciler")
    with gateway_to(edge.sandbox) as gateway:
        reconciler = fleet.add_reconciler((gateway.url, gateway.ca_pem))
        trap = gateway.lay(Trap(is_write, on_sprung=lambda _: reconciler.signal(signal.SIGTERM)))
        trap.released.set()

        fleet.herd.declare(f"{fleet.ns}/east", cluster="east")

        eventually(lambda: reconciler.said("stopped"), "it to stop")
    assert reconciler.said("serviceaccount.created") and not reconciler.said("the reconcile failed")


def test_a_watcher_that_was_killed_does_not_delay_the_next(own_herd):
    own_herd.start("watcher").kill()

    successor = own_herd.start("watcher")

    assert [line["event"] for line in successor.said("watching")] == ["watching"]


@pytest.mark.parametrize("successor_wrote", ["over it", "a new entry", "a tombstone"])
def test_a_write_that_was_on_its_way_is_refused_after_a_takeover(nats_server, successor_wrote):
    subject = cache.OBJECTS + "local.serviceaccount.ci.app"

    async def story():
        async with connect(nats_server.url, "test") as bus:
            await ensure_streams(bus, Settings())
            leases = LeaseHolder(bus, lambda: frozenset({"local"}), "old")
            await bus.publish(RECORD, kv.encode(Leases(1, {"old": frozenset({"local"})}, {"local": "old"})))
            await leases.confirm()
            writer = CacheWriter(bus, leases)
            if successor_wrote != "a new entry":
                writer.put(subject, b"first")
                await writer.flush()
            await bus.publish(RECORD, kv.encode(Leases(1, {"new": frozenset({"local"})}, {"local": "new"})))
            sequence = (await bus.publish(subject, b"newer")).seq
            if successor_wrote == "a tombstone":
                await kv.forget(bus, CHANGES, sequence)

            writer.put(subject, b"older")
            assert leases.may_write("local"), "it has yet to notice"
            with pytest.raises(Deposed):
                await writer.flush()

            return await kv.read_all(bus, CHANGES, [subject])

    assert anyio.run(story) == [b"" if successor_wrote == "a tombstone" else b"newer"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "forged",
    [b"junk", {"v": 1, "watchers": {"no one.>": ["local"]}, "holders": {"local": "no one.>"}}],
    ids=["junk", "absent"],
)
def test_a_wrong_record_of_leases_only_delays_work(own_herd, kube, ns, forged):
    watcher, _ = own_herd.start()
    first = own_herd.ready(f"{ns}/app")

    own_herd.bus.publish(RECORD, forged)

    watcher.wait_to_say("took over", times=2)
    kube.delete("ServiceAccount", f"{ns}/app")
    assert kube.accepts(own_herd.token(f"{ns}/app", other_than=first))
