"""What NATS's `sync_interval` costs: the rate of new ManagedTokens, and the time of one write."""

import argparse
import signal
import statistics
import sys
import time

from tests.support.herd import Herd, install
from tests.support.kube import Kube
from tests.support.waiting import eventually
from tokenherd.sandbox import NatsServer, Sandbox, ensure_tools

INTERVALS = ("2m", "1s", "always")  # The first is NATS's default.


def measure(kube, interval, owners):
    config = f'jetstream {{ sync_interval: "{interval}" }}'
    with Herd(kube, nats=NatsServer(kube.sandbox.tools.nats_server, config=config)) as herd:
        namespace = kube.namespace()
        _, reconciler = herd.start()
        reconciler.signal(signal.SIGSTOP)  # So that it finds them all queued.
        for index in range(owners):
            herd.declare(f"{namespace}/app-{index}")
        eventually(lambda: herd.bus.stream("TOKENHERD_WORK").state.messages >= owners, "the requests")
        began = time.perf_counter()
        reconciler.signal(signal.SIGCONT)
        # Each owner has three events: its account, its Secret and its token.
        eventually(lambda: herd.bus.stream("TOKENHERD_AUDIT").state.messages >= 3 * owners, "the tokens")
        rate = owners / (time.perf_counter() - began)
        herd.stop()
        writes = []
        for _ in range(300):
            began = time.perf_counter()
            herd.bus.publish("tokenherd.journal.benchmark", {"v": 1})
            writes.append(time.perf_counter() - began)
        for kind in ("ManagedToken", "Secret", "ServiceAccount"):
            kube.call("DELETE", kube.path(kind, namespace))
    print(
        f"{interval}: {rate:.0f} a second, {statistics.median(writes) * 1000:.2f} ms",
        file=sys.stderr,
        flush=True,
    )
    return rate, statistics.median(writes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--owners", type=int, default=150)
    parser.add_argument("--rounds", type=int, default=3)
    arguments, results = parser.parse_args(), {interval: [] for interval in INTERVALS}
    with Sandbox(ensure_tools(), nats=False, controller_manager=False) as sandbox:
        install(kube := Kube(sandbox))
        for turn in range(arguments.rounds):
            for interval in INTERVALS[turn % 3 :] + INTERVALS[: turn % 3]:
                results[interval].append(measure(kube, interval, arguments.owners))
    default = statistics.median(rate for rate, _ in results[INTERVALS[0]])
    for interval, rounds in results.items():
        rates, writes = zip(*rounds, strict=True)
        print(
            f"{interval:7} {statistics.median(rates) / default:.2f} of the default's rate"
            f" ({', '.join(f'{rate:.0f}' for rate in rates)} a second);"
            f" one write takes {statistics.median(writes) * 1000:.2f} ms"
        )


if __name__ == "__main__":
    main()
