"""tokenherd against a bare script and a kopf operator, each on a fresh control plane, in one run."""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from benchmarks.speed import report, trials
from benchmarks.speed.writes import WORKLOADS


def run(trial, *arguments):
    figures = asyncio.run(trial(*arguments))
    print(trial.__name__, *arguments, json.dumps(figures), file=sys.stderr, flush=True)
    return figures


def one_round(number, workload, count):
    """The order turns from round to round, since the machine's speed drifts."""
    entries = [
        ("kopf", trials.rate, "kopf"),
        ("tokenherd", trials.tokenherd),
        ("floor", trials.rate, "floor"),
        *([("exporting", trials.exporting)] if workload == "addon" else []),
    ]
    first = number % len(entries)
    return {name: run(*trial, workload, count) for name, *trial in entries[first:] + entries[:first]}


def measure(options):
    return {
        "small": options.owners,
        "size": options.large,
        "namespaces": options.namespaces,
        **{name: [one_round(n, name, options.owners) for n in range(options.rounds)] for name in WORKLOADS},
        "large": run(trials.tokenherd, "addon", options.large),
        "repairs": {name: run(trials.idle_repairs, name, options.owners) for name in WORKLOADS},
        "shared": run(trials.three_reconcilers, "addon", options.owners),
        "wide": run(trials.wide_definition, options.namespaces),
    }


parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("--owners", type=int, default=2000, help="for the comparison (default: 2000)")
parser.add_argument("--large", type=int, default=20000, help="for the growth, over 5000 (default: 20000)")
parser.add_argument("--rounds", type=int, default=3, help="of each comparison of rates (default: 3)")
parser.add_argument("--namespaces", type=int, default=5000, help="under one RBACDefinition (default: 5000)")
parser.add_argument("--chart", type=Path, help="draw the rates into this SVG file")
options = parser.parse_args()
if options.large < trials.BACKLOG + 1000:
    parser.error(f"--large must be at least {trials.BACKLOG + 1000}, to have a backlog to repair behind")
measured = measure(options)
print(report.as_markdown(measured))
if options.chart:
    options.chart.write_text(report.as_chart(measured))
