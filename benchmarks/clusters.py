"""What other clusters cost the services, in memory and connections. All the names lead to one API server."""

import argparse

import psutil

from tests.support.herd import Herd, install, kubeconfig_text, tokenherd
from tests.support.kube import Kube
from tests.support.waiting import eventually
from tokenherd.sandbox import Sandbox


def footprint(service):
    process = psutil.Process(service.pid)
    connections = sum(found.status == "ESTABLISHED" for found in process.net_connections())
    return process.memory_info().rss / 1e6, connections


def main(count):
    with Sandbox(nats=False) as home, Sandbox(nats=False) as far:
        kube, edge = Kube(home), Kube(far)
        install(kube)
        edge.kubectl("apply", "-f", "-", stdin=tokenherd("crds", "--remote", "--name", "hub").stdout)
        way_in = kubeconfig_text(far.server, far.ca_pem, edge.mint("tokenherd/tokenherd-hub"))
        with Herd(kube, TOKENHERD_NAME="hub", TOKENHERD_NAMESPACE="tokenherd") as herd:
            services, ns = herd.start(), kube.namespace()
            herd.ready(f"{ns}/local")
            alone = list(map(footprint, services))
            for name in (f"edge-{index}" for index in range(count)):
                labels = {"labels": {"tokenherd.io/cluster": name}}
                kube.create("Secret", f"tokenherd/{name}", labels, stringData={"kubeconfig": way_in})
                herd.declare(f"{ns}/{name}", cluster=name, serviceAccount={"namespace": "default"})
            for index in range(count):
                herd.token(f"{ns}/edge-{index}")
            eventually(lambda: footprint(services[0])[1] >= 6 * count, "every watch to be open", timeout=120)
            print(f"{'':12}{'RSS, none':>12}{f'RSS, {count}':>12}{'ratio':>8}{'connections':>16}")
            for service, (before, opened) in zip(services, alone, strict=True):
                after, now_open = footprint(service)
                memory = f"{before:9.0f} MB{after:9.0f} MB{after / before:8.1f}"
                print(f"{service.name:12}{memory}{opened:8} -> {now_open}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=200)
    main(parser.parse_args().clusters)
