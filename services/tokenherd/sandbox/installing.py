"""What the installers share: progress lines, the search, the lock on the cache, the check for the extra."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox.folders import cache_folder

Progress = Callable[[str], None]


def print_progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def require_extra(module: str) -> None:
    if find_spec(module) is None:
        raise TokenherdError(
            f"the sandbox needs the module {module}: install tokenherd with its `sandbox` extra, "
            "as in pip install '.[sandbox]'"
        )


def find_program(name: str, *other_folders: str) -> Path | None:
    """Look on PATH, then in `other_folders`, then in the cache."""
    folders = [*os.get_exec_path(), *other_folders, str(cache_folder())]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return Path(found).absolute() if found else None


@contextmanager
def locked_cache(progress: Progress) -> Iterator[Path]:
    """One installer at a time. The kernel frees the lock of one that is killed."""
    cache = cache_folder()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress(f"Waiting for another installation into {cache}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield cache
    except OSError as error:
        raise TokenherdError(
            f"cannot install into {cache} (TOKENHERD_CACHE_DIR moves it): {error}"
        ) from error
