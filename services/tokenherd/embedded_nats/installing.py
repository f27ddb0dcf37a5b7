"""Finds programs, and installs them into the user's cache without root."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from tokenherd.embedded_nats.folders import cache_folder
from tokenherd.model.errors import TokenherdError

Progress = Callable[[str], None]
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def print_progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def chosen_version(setting: str, default: str) -> str:
    version = os.environ.get(setting) or default
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", version):
        raise TokenherdError(f"{setting} must be a version such as {default}, not {version!r}")
    return version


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


def unpack(package: str, program: str, scratch: Path, suite: str = "") -> Path:
    """Unpacks a Debian package into the empty folder `scratch`, and returns the program's path.

    `suite` is another release of Debian, on the machine's own mirror. The machine's apt stays as it is.
    """
    if not shutil.which("apt-get"):
        raise TokenherdError("this machine has no apt-get")
    (scratch / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", "-o", f"Dir::State::Lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}"]
    if suite:
        mirror = re.search(r"'(\S+/debian)/dists/", run(*apt, "update", "--print-uris", cwd=scratch))
        if not mirror:
            raise TokenherdError("this machine has no Debian mirror")
        (sources := scratch / "sources.list").write_text(
            f"deb [signed-by={_KEYRING}] {mirror[1]} {suite} main\n"
        )
        apt += ["-o", f"Dir::Etc::SourceList={sources}", "-o", f"Dir::Etc::SourceParts={os.devnull}"]
        apt += ["-o", f"Dir::State::status={os.devnull}"]
    else:
        with suppress(TokenherdError):
            run("apt-get", "download", package, cwd=scratch)
    if not any(scratch.glob("*.deb")):
        # The machine's package lists may be missing or stale, and only root could refresh those.
        run(*apt, "update", cwd=scratch)
        run(*apt, "download", package, cwd=scratch)
    run("dpkg", "-x", *scratch.glob("*.deb"), "unpacked", cwd=scratch)
    for found in scratch.glob(f"unpacked/usr/*bin/{program}"):
        return found
    raise TokenherdError(f"it holds no {program}")


def run(*argv: str | Path, cwd: Path) -> str:
    try:
        done = subprocess.run(
            argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=300
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TokenherdError(str(error)) from error
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise TokenherdError(f"{Path(argv[0]).name} failed: {reason}")
    return done.stdout
