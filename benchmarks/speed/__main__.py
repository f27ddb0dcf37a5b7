"""tokenherd against a bare script and a kopf operator, each on a fresh control plane, in one run."""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from benchmarks.speed import report, trials


def run(trial, *arguments):
    figures = asyncio.run(trial(*arguments))
    print(trial.__name__, *arguments, json.dumps(figures), file=sys.stderr, flush=True)
    return figures


def one_round(workload, count, *, exporting=False):
    return {
        "kopf": run(trials.rival, "kopf_operator", workload, count),
        "tokenherd": run(trials.tokenherd, workload, count),
        "floor": run(trials.rival, "floor", workload, count),
        **({"exporting": run(trials.exporting, workload, count)} if exporting else {}),
    }


def measure(options):
    return {
        "small": options.owners,
        "size": options.large,
        "namespaces": options.namespaces,
        "addon": [one_round("addon", options.owners, exporting=not turn) for turn in range(options.rounds)],
        "large": run(trials.tokenherd, "addon", options.large),
        "managedtoken": [one_round("managedtoken", options.owners)],
        "shared": run(trials.three_reconcilers, "addon", options.owners),
        "wide": run(trials.wide_definition, options.namespaces),
    }


parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("--owners", type=int, default=2000, help="for the comparison (default: 2000)")
parser.add_argument("--large", type=int, default=20000, help="for the growth, over 5000 (default: 20000)")
parser.add_argument("--rounds", type=int, default=3, help="of the comparison on add-ons (default: 3)")
parser.add_argument("--namespaces", type=int, default=5000, help="under one RBACDefinition (default: 5000)")
parser.add_argument("--chart", type=Path, help="draw the rates into this SVG file")
options = parser.parse_args()
if options.large < trials.BACKLOG + 1000:
    parser.error(f"--large must be at least {trials.BACKLOG + 1000}, to have a backlog to repair behind")
measured = measure(options)
print(report.as_markdown(measured))
if options.chart:
    options.chart.write_text(report.as_chart(measured))
