"""Runs tokenherd under faults on real servers, then checks that it kept its promises."""

import argparse
import sys
import time
from pathlib import Path

from tests.chaos.boundaries import sweep
from tests.chaos.checker import check
from tests.chaos.service import REMOVALS
from tests.chaos.stage import Stage, control_plane
from tests.chaos.storm import storm
from tests.support.herd import install
from tests.support.kube import Kube


def main():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=100, help="how many to inject")
    parser.add_argument("--boundaries", action="store_true", help="instead, kill at each step of each plan")
    parser.add_argument("--without", choices=REMOVALS, default="nothing", help="take a safeguard out")
    parser.add_argument("--save", type=Path, help="a folder for the logs, the history and the events")
    options = parser.parse_args()
    with control_plane() as sandbox:
        install(kube := Kube(sandbox))
        with Stage(kube, without=options.without) as stage:
            try:
                return _run(stage, options)
            finally:
                if options.save:
                    stage.save(options.save)


def _run(stage, options):
    began = time.monotonic()
    faults, actions = (sweep(stage), {}) if options.boundaries else storm(stage, options.seed, options.faults)
    _show(f"{faults.total()} faults in {time.monotonic() - began:.0f} s, seed {options.seed}", faults)
    _show("workload", actions)
    verdict = check(stage)
    _show("checked", {**verdict.figures, **stage.gateway.seen})
    print(f"{len(verdict.violations)} violations", *verdict.violations, sep="\n  ", flush=True)
    return 1 if verdict.violations else 0


def _show(title, counts):
    if counts:
        print(title, *(f"{count:7} {name}" for name, count in sorted(counts.items())), sep="\n", flush=True)


sys.exit(main())
