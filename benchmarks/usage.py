"""`tokenherd usage` against a bare json.loads loop, its memory, and the collector's rate on one core.

Each command runs as a process, and its time includes its start.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import psutil

from tests.support.audit_logs import FORMS, GKE_FORMS, Collector, busy_cluster, event_list
from tests.support.bus import BusClient
from tests.support.herd import TOKENHERD, tokenherd
from tokenherd.concurrency import in_batches
from tokenherd.sandbox import NatsServer, ensure_tools

BARE = [sys.executable, "-c", "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"]
BARE_DOCUMENT = [sys.executable, "-c", "import json, sys\njson.load(open(sys.argv[1], 'rb'))"]
EXPORTS = {
    "EKS through jq": BARE,
    "EKS filter-log-events": BARE_DOCUMENT,
    "EKS Insights": BARE_DOCUMENT,
    "AKS storage account": BARE,
    "AKS Event Hub": BARE_DOCUMENT,
    "AKS table": BARE,
    "AKS query API": BARE_DOCUMENT,
    "GKE sink": BARE,
}
# A child's peak starts at its parent's size, so a small process starts the command.
PEAK = (
    "import resource, subprocess, sys\nsubprocess.run(sys.argv[1:], check=True)\n"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)


def on_one_core():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def run(command, prepare=None):
    """Seconds, the peak memory of its largest process in MB, and the output."""
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", PEAK, *command], capture_output=True, check=True, preexec_fn=prepare
    )
    peak = int(done.stderr.split()[-1]) / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - began, peak, done.stdout


def is_by_account(event):
    return event["user"]["username"].startswith("system:serviceaccount:")


def requests_in(report):
    return sum(each["requests"] for each in json.loads(report)["accounts"])


def measure_reading(folder, sizes, repeats):
    path, events, written, expected = folder / "audit.log", busy_cluster(max(sizes)), 0, 0
    print("   events      MB   json.loads s   usage s   ratio   on one core   peak MB")
    for size in sorted(sizes):
        with path.open("ab") as log:
            for _, event in zip(range(size - written), events, strict=False):
                log.write(msgspec.json.encode(event) + b"\n")
                expected += is_by_account(event)
            os.fsync(log.fileno())
        written = size
        ours = [*TOKENHERD, "usage", "-f", path, "-o", "json"]
        runs = [(run([*BARE, path]), run(ours), run(ours, on_one_core)) for _ in range(repeats)]
        (bare, *_), (seconds, peak, report), (alone, peak_alone, _) = map(min, zip(*runs, strict=True))
        assert requests_in(report) == expected
        megabytes = path.stat().st_size / 1e6
        print(
            f"{size:9,} {megabytes:7.0f} {bare:14.2f} {seconds:9.2f} {bare / seconds:7.2f} "
            f"{bare / alone:13.2f} {max(peak, peak_alone):9.0f}"
        )


def measure_exports(folder, count, repeats):
    """In most of these an event is a string of JSON, which the bare script does not decode."""
    path, events = folder / "export.json", list(busy_cluster(count, share=1))
    print("export                      MB   json.loads s   usage s   ratio")
    for name, bare_script in EXPORTS.items():
        path.write_text((FORMS | GKE_FORMS)[name](events))
        ours = [*TOKENHERD, "usage", "-f", path, "-o", "json"]
        runs = [(run([*bare_script, path]), run(ours)) for _ in range(repeats)]
        (bare, *_), (seconds, _, report) = map(min, zip(*runs, strict=True))
        assert requests_in(report) == count
        print(f"{name:22} {path.stat().st_size / 1e6:7.0f} {bare:14.2f} {seconds:9.2f} {bare / seconds:7.2f}")


def measure_collector(folder, count):
    events = list(busy_cluster(count, share=1))
    bodies = [msgspec.json.encode(event_list(batch)) for batch in in_batches(events, 400)]
    with (
        NatsServer(ensure_tools().nats_server) as nats,
        Collector(folder / "collector", nats.url) as collector,
    ):
        process = psutil.Process(collector.service.pid)
        began, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
        with ThreadPoolExecutor(4) as posting:
            assert set(posting.map(collector.post, bodies)) == {200}
        seconds, cpu = time.perf_counter() - began, sum(process.cpu_times()[:2]) - cpu
        with BusClient(nats.url) as bus:
            stored = bus.stream("TOKENHERD_USAGE").state.bytes
        began = time.perf_counter()
        assert requests_in(tokenherd("usage", "-o", "json", NATS_URL=nats.url).stdout) == count
        print(
            f"collector: {count / seconds:,.0f} events a second, {count / cpu:,.0f} a second of its CPU; "
            f"{process.memory_info().rss / 1e6:.0f} MB; {stored / count:.0f} bytes an event in NATS; "
            f"read back in {time.perf_counter() - began:.1f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=3, help="the best of these counts")
    parser.add_argument("--posted", type=int, default=60_000, help="events for the collector")
    parser.add_argument("--exported", type=int, default=200_000, help="events for each cloud's export")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        if arguments.events:
            measure_reading(Path(folder), arguments.events, arguments.repeats)
        if arguments.exported:
            measure_exports(Path(folder), arguments.exported, arguments.repeats)
        if arguments.posted:
            measure_collector(Path(folder), arguments.posted)


if __name__ == "__main__":
    main()
