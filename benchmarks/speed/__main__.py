"""tokenherd against a bare script and a kopf operator, each on a fresh control plane, in one run."""

import argparse
import asyncio
import json
import os
import sys
from pathlib import Path

from benchmarks.speed import report, trials


def measure(small, large):
    plan = {
        f"{workload} {name}": trial
        for workload in ("addon", "managedtoken")
        for name, trial in (
            ("floor", (trials.rival, "floor", workload, small)),
            ("kopf", (trials.rival, "kopf_operator", workload, small)),
            ("tokenherd", (trials.tokenherd, workload, small)),
        )
    }
    plan |= {"parts": (trials.in_parts, "addon", small), "large": (trials.tokenherd, "addon", large)}
    figures = {"small": small, "size": large, "cores": os.cpu_count()}
    for name, (trial, *arguments) in plan.items():
        figures[name] = asyncio.run(trial(*arguments))
        print(name, json.dumps(figures[name]), file=sys.stderr, flush=True)
    return figures


parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("--owners", type=int, default=2000, help="for the comparison (default: 2000)")
parser.add_argument("--large", type=int, default=20000, help="for the growth, over 5000 (default: 20000)")
parser.add_argument("--chart", type=Path, help="draw the rates into this SVG file")
options = parser.parse_args()
if options.large < trials.BACKLOG + 1000:
    parser.error(f"--large must be at least {trials.BACKLOG + 1000}, to have a backlog to repair behind")
measured = measure(options.owners, options.large)
print(report.as_markdown(measured))
if options.chart:
    options.chart.write_text(report.as_chart(measured))
