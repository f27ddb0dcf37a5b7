"""Runs tokenherd under faults on real servers, then checks that it kept its promises."""

import argparse
import json
import sys
import time
from collections import Counter
from pathlib import Path

from tests.chaos.boundaries import sweep
from tests.chaos.checker import check
from tests.chaos.seat import NAME
from tests.chaos.service import REMOVALS
from tests.chaos.stage import Stage, control_plane
from tests.chaos.storm import storm
from tests.support import upstream
from tests.support.herd import install
from tests.support.kube import Kube
from tests.support.release import RELEASE, unpack_release
from tokenherd.manifests.remote_rbac import remote_manifests
from tokenherd.model.text.yaml import to_yaml


def main():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=100, help="how many to inject")
    parser.add_argument("--boundaries", action="store_true", help="instead, kill at each step of each plan")
    parser.add_argument("--without", choices=REMOVALS, default="nothing", help="take a safeguard out")
    parser.add_argument("--save", type=Path, help="a folder for the logs, the history and the events")
    parser.add_argument(
        "--narrow", action="store_true", help="only ManagedTokens on one cluster, with one watcher"
    )
    parser.add_argument("--upgrade", action="store_true", help=f"begin on the release {RELEASE}")
    parser.add_argument("--results", type=Path, help="add this run to a file of runs, and print their totals")
    options = parser.parse_args()
    wide = not (options.narrow or options.boundaries)
    if options.upgrade and not wide:
        parser.error("--upgrade needs a wide run")
    with control_plane() as sandbox:
        install(kube := Kube(sandbox))
        if wide:
            kube.install_crd(upstream.addon_crd("v1beta1") + "---\n" + upstream.DEFINITION_CRD)
            kube.kubectl("apply", "-f", "-", stdin=to_yaml(*remote_manifests(NAME)))
        old = unpack_release(sandbox.folder / "release") if options.upgrade else None
        with Stage(kube, without=options.without, wide=wide, old_release=old) as stage:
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
    print(f"{len(verdict.violations)} violations", *verdict.violations[:30], sep="\n  ", flush=True)
    if options.results:
        run = {"runs": 1, "faults": faults.total(), "violations": len(verdict.violations)}
        _add_up(options.results, {**run, **faults, **verdict.figures})
    return 1 if verdict.violations else 0


def _add_up(path, figures):
    with path.open("a") as file:
        print(json.dumps(figures), file=file)
    totals = Counter()
    for line in path.read_text().splitlines():
        for name, count in json.loads(line).items():
            totals[name] = max(totals[name], count) if "seconds" in name else totals[name] + count
    _show(f"all runs in {path}", totals)


def _show(title, counts):
    if counts:
        print(title, *(f"{count:7} {name}" for name, count in sorted(counts.items())), sep="\n", flush=True)


sys.exit(main())
