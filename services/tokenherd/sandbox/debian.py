"""Programs out of Debian's packages, unpacked without root."""

import shutil
import subprocess
from pathlib import Path

from tokenherd.model.errors import TokenherdError


def unpack(package: str, program: str, scratch: Path) -> Path:
    """The program, somewhere under `scratch`, which must be empty."""
    if not shutil.which("apt-get"):
        raise TokenherdError("this machine has no apt-get")
    try:
        run("apt-get", "download", package, cwd=scratch)
    except TokenherdError:
        # The machine's package lists are missing or stale, and only root could refresh those.
        (scratch / "lists" / "partial").mkdir(parents=True)
        apt = ("apt-get", "-o", f"Dir::State::Lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}")
        run(*apt, "update", cwd=scratch)
        run(*apt, "download", package, cwd=scratch)
    run("dpkg", "-x", *scratch.glob("*.deb"), "unpacked", cwd=scratch)
    for found in scratch.glob(f"unpacked/usr/*bin/{program}"):
        return found
    raise TokenherdError(f"it holds no {program}")


def run(*argv: str | Path, cwd: Path) -> None:
    try:
        done = subprocess.run(
            argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=300
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TokenherdError(str(error)) from error
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise TokenherdError(f"{Path(argv[0]).name} failed: {reason}")
