"""Finding or installing promtool, which conda-forge's Prometheus leaves out."""

import tempfile
from pathlib import Path

from tokenherd.embedded_nats import installing
from tokenherd.embedded_nats.installing import find_program, locked_cache, print_progress
from tokenherd.model.errors import TokenherdError

PROGRAM = "promtool"
PACKAGES = ("promtool", "prometheus")  # Up to Debian 12 it has no package of its own.


def ensure_promtool() -> Path:
    if found := find_program(PROGRAM):
        return found
    with locked_cache(print_progress) as cache:
        return find_program(PROGRAM) or _install(cache)


def _install(cache: Path) -> Path:
    print_progress(f"Installing {PROGRAM} from Debian's package")
    failures = []
    for package in PACKAGES:
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            try:
                return installing.unpack(package, PROGRAM, Path(scratch)).replace(cache / PROGRAM)
            except TokenherdError as error:
                failures.append(str(error))
    raise TokenherdError(
        f"cannot install {PROGRAM} ({failures[-1]}); put it on PATH (brew install prometheus)"
    )
