"""What a fleet costs with one, two and four watchers, and how long joining, a new set and a takeover take.

The clusters are simulated: all the names lead to one real API server, besides the hub's.
"""

import argparse
import signal
import time

import psutil

from tests.support.herd import Herd, install, kubeconfig_text, tokenherd
from tests.support.kube import MANAGED, Kube
from tests.support.waiting import eventually
from tokenherd.sandbox import Sandbox

HUB = {"TOKENHERD_NAME": "hub", "TOKENHERD_NAMESPACE": "tokenherd"}
LABEL = "tokenherd.io/cluster"
WATCHES = 7  # For each cluster.
REST_SECONDS = 4


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def connections(process):
    return sum(found.status == "ESTABLISHED" for found in process.net_connections())


def has_local(watcher):
    return 'tokenherd_watched_clusters{cluster="home"} 1' in watcher.fetch("/metrics").text


class Trial:
    def __init__(self, herd, edge, clusters, watchers):
        self.herd, self.kube, self.edge, self.clusters = herd, herd.kube, edge, clusters
        self.ns = self.kube.namespace()
        edge.create("Namespace", self.ns)
        herd.start(*["watcher"] * watchers, "reconciler")

    def register_all_but_one(self):
        far = self.edge.sandbox
        way_in = kubeconfig_text(far.server, far.ca_pem, self.edge.mint("tokenherd/tokenherd-hub"))
        for name in (f"edge-{index}" for index in range(1, self.clusters)):
            labels = {"labels": {LABEL: name}}
            self.kube.create("Secret", f"tokenherd/{name}", labels, stringData={"kubeconfig": way_in})
        self.wait_for_watches(self.clusters - 1)

    def wait_for_watches(self, clusters):
        def are_open():
            watchers = self.herd.running("watcher")
            loads = [each.metric("tokenherd_watched_clusters") for each in watchers]
            assert sum(loads) == clusters + 1 and max(loads) - min(loads) <= 1, loads
            opened = [connections(psutil.Process(each.pid)) for each in watchers]
            return all(count >= WATCHES * load for count, load in zip(opened, loads, strict=True))

        eventually(are_open, "every watch to be open", timeout=120)
        self.wait_for_rest()

    def wait_for_rest(self):
        def changes():
            watchers = self.herd.running("watcher")
            assert not any(each.metric("tokenherd_changes_in_hand") for each in watchers)
            return [self.herd.bus.stream(f"TOKENHERD_{name}").state.last_seq for name in ("CHANGES", "WORK")]

        def is_at_rest():
            before = changes()
            time.sleep(0.5)
            return changes() == before

        eventually(is_at_rest, "rest", timeout=120)

    def add_one(self):
        """The command ends when the cluster's own credential is delivered."""
        began, settings = time.monotonic(), HUB | {"KUBECONFIG": self.kube.sandbox.kubeconfig}
        done = tokenherd(
            "cluster", "add", "edge-0", "--remote-kubeconfig", self.edge.sandbox.kubeconfig, **settings
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert self.edge.accepts(self.herd.ready(f"{self.ns}/first", cluster="edge-0"))
        return time.monotonic() - began

    def make_a_set(self):
        def delivered():
            status = self.kube.get("ManagedTokenSet", f"{self.ns}/fleet")["status"]
            return status.get("ready") == self.clusters

        began = time.monotonic()
        self.kube.create("ManagedTokenSet", f"{self.ns}/fleet", spec={"clusterSelector": {}})
        eventually(delivered, "every child to be ready", timeout=180)
        took = time.monotonic() - began
        assert all(self.edge.accepts(self.token(index)) for index in range(self.clusters))
        self.wait_for_rest()
        return took

    def token(self, index):
        return self.kube.secret(f"{self.ns}/fleet-edge-{index}-token")["token"]

    def print_costs(self):
        services = self.herd.running("watcher", "reconciler")
        processes = [psutil.Process(each.pid) for each in services]
        so_far = list(map(cpu_seconds, processes))
        time.sleep(REST_SECONDS)
        at_rest = [
            (cpu_seconds(each) - used) / REST_SECONDS for each, used in zip(processes, so_far, strict=True)
        ]
        print(f"  {'':16}{'clusters':>9}{'RSS':>9}{'CPU so far':>12}{'at rest':>9}{'connections':>13}")
        for service, process, used, share in zip(services, processes, so_far, at_rest, strict=True):
            name = "watcher of local" if has_local(service) else service.name
            costs = f"{process.memory_info().rss / 1e6:6.0f} MB{used:10.1f} s{share:9.1%}"
            clusters = service.metric("tokenherd_watched_clusters")
            print(f"  {name:16}{clusters:9.0f}{costs}{connections(process):13}")

    def take_over(self, how):
        """The longest wait for a repair on a cluster that the watcher of the local one had.

        After SIGTERM, an account is deleted in each batch of clusters as soon as it is seen to have moved.
        After another signal, one is deleted at once.
        """
        watcher = next(filter(has_local, self.herd.running("watcher")))
        name, longest = self._holders()["local"], 0
        left = {cluster for cluster, holder in self._holders().items() if holder == name} - {"local"}

        def have_moved():
            return {
                cluster for cluster, holder in self._holders().items() if cluster in left and holder != name
            }

        watcher.signal(how)
        began = time.monotonic()
        while left:
            moved = eventually(have_moved, "a move") if how == signal.SIGTERM else left
            longest, left = max(longest, self._heal(max(moved))), left - moved
        if how == signal.SIGTERM:
            print(f"  handing over took {time.monotonic() - began:.0f} s")
        watcher.kill()
        return longest

    def _holders(self):
        return self.herd.bus.last("TOKENHERD_JOURNAL", "tokenherd.journal.leases")["holders"]

    def _heal(self, cluster):
        owner = f"{self.ns}/fleet-{cluster}"
        old, began = self.herd.token(owner), time.monotonic()
        self.edge.delete("ServiceAccount", owner)
        assert self.edge.accepts(self.herd.token(owner, other_than=old))
        return time.monotonic() - began


def measure(kube, edge, clusters, watchers, signals):
    print(f"watchers: {watchers}, other clusters: {clusters}", flush=True)
    with Herd(kube, **HUB) as herd:
        trial = Trial(herd, edge, clusters, watchers)
        trial.register_all_but_one()
        print(f"  from cluster add to a working token: {trial.add_one():.1f} s")
        print(f"  from a new set to {clusters} working tokens: {trial.make_a_set():.1f} s")
        trial.print_costs()
        for turn, how in enumerate(signals if watchers > 1 else ()):
            if turn:
                herd.start("watcher")
                trial.wait_for_watches(clusters)
            print(f"  longest repair after {how.name}: {trial.take_over(how):.1f} s", flush=True)
        for service in herd.running():
            service.kill()
        for kind in ("ManagedTokenSet", "ManagedToken", "Secret"):
            kube.call("DELETE", kube.path(kind, trial.ns))
    kube.call("DELETE", kube.path("Secret", "tokenherd"), params={"labelSelector": LABEL})
    for kind, namespace in (("Secret", trial.ns), ("ServiceAccount", trial.ns), ("Secret", "tokenherd")):
        edge.call("DELETE", edge.path(kind, namespace), params={"labelSelector": MANAGED})


def main(arguments):
    signals = [signal.Signals[f"SIG{name}"] for name in arguments.signals]
    with (
        Sandbox(nats=False, controller_manager=False) as home,
        Sandbox(nats=False, controller_manager=False) as far,
    ):
        kube, edge = Kube(home), Kube(far)
        install(kube)
        edge.kubectl("apply", "-f", "-", stdin=tokenherd("crds", "--remote", "--name", "hub").stdout)
        for watchers in arguments.watchers:
            measure(kube, edge, arguments.clusters, watchers, signals)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=200)
    parser.add_argument("--watchers", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument(
        "--signals", nargs="*", choices=["TERM", "KILL", "STOP"], default=[], help="to time takeovers"
    )
    main(parser.parse_args())
