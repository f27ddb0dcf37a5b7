"""Finding or installing promtool, which conda-forge's Prometheus leaves out."""

import os
import shutil
import tempfile
from pathlib import Path

from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox import debian
from tokenherd.sandbox.folders import cache_folder
from tokenherd.sandbox.installing import Progress, locked_cache, print_progress

PROGRAM = "promtool"
PACKAGES = ("promtool", "prometheus")  # Up to Debian 12 it has no package of its own.


def ensure_promtool(progress: Progress = print_progress) -> Path:
    if found := _find():
        return found
    with locked_cache(progress) as cache:
        return _find() or _install(cache, progress)


def _find() -> Path | None:
    found = shutil.which(PROGRAM, path=os.pathsep.join([*os.get_exec_path(), str(cache_folder())]))
    return Path(found).absolute() if found else None


def _install(cache: Path, progress: Progress) -> Path:
    progress(f"Installing {PROGRAM} from Debian's package")
    failures = []
    for package in PACKAGES:
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            try:
                return debian.unpack(package, PROGRAM, Path(scratch)).replace(cache / PROGRAM)
            except TokenherdError as error:
                failures.append(str(error))
    raise TokenherdError(
        f"cannot install {PROGRAM} ({failures[-1]}); put it on PATH (brew install prometheus)"
    )
