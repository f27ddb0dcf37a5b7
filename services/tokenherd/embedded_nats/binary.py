"""Finding or installing nats-server, which conda-forge does not have."""

import hashlib
import http.client
import io
import platform
import re
import sys
import tarfile
import tempfile
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tokenherd.embedded_nats import installing
from tokenherd.embedded_nats.folders import cache_folder
from tokenherd.embedded_nats.installing import (
    Progress,
    chosen_version,
    find_program,
    locked_cache,
    print_progress,
)
from tokenherd.model.errors import TokenherdError

PROGRAM = "nats-server"
# Debian installs it there, off an ordinary user's PATH.
SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/sbin")
RELEASES = "https://github.com/nats-io/nats-server/releases/download"
SHIPPED_LINE, RELEASE = "2.15", "v2.15.1"  # As in the chart.
SETTING = "TOKENHERD_SANDBOX_NATS"
DEBIAN_SUITES = {"2.9": "bookworm", "2.10": "trixie", "2.15": "forky"}
_LAST_RELEASES = {"2.10": "v2.10.29", SHIPPED_LINE: RELEASE}
GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
HOW_TO_INSTALL = "put nats-server 2.9 or later on PATH (apt install nats-server, or brew install nats-server)"


def find_nats_server() -> Path | None:
    """Of any version. Never downloads."""
    return find_program(PROGRAM, *SYSTEM_FOLDERS, str(_folder_of(SHIPPED_LINE)))


def ensure_nats_server(progress: Progress = print_progress, line: str = "") -> Path:
    """Of this line, or else of that in TOKENHERD_SANDBOX_NATS, or else of that which the chart ships."""
    line = line or chosen_version(SETTING, SHIPPED_LINE)
    if (found := find_nats_server()) and _fits(found, line):
        return found
    program = _folder_of(line) / PROGRAM
    if not program.exists():
        with locked_cache(progress):
            if not program.exists():
                _install(program, line, progress)
    return program


def _folder_of(line: str) -> Path:
    return cache_folder() / f"nats-{line}"


def _fits(program: Path, line: str) -> bool:
    said = re.search(r"v(\d+\.\d+)\.", installing.run(program, "--version", cwd=program.parent))
    return not said or said[1] == line


def _install(program: Path, line: str, progress: Progress) -> None:
    origins: dict[str, Callable[[Path], Path]] = {
        "Debian's package": partial(installing.unpack, PROGRAM, PROGRAM)
    }
    if suite := DEBIAN_SUITES.get(line):
        origins[f"Debian {suite}"] = partial(installing.unpack, PROGRAM, PROGRAM, suite=suite)
    origins["its makers' release"] = partial(_from_release, _LAST_RELEASES.get(line, f"v{line}.0"))
    progress(f"Installing {PROGRAM} {line}")
    program.parent.mkdir(exist_ok=True)
    failures = []
    for origin, fetch in origins.items():
        with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
            try:
                if not _fits(fetched := fetch(Path(scratch)), line):
                    raise TokenherdError("it is another version")
                fetched.replace(program)
                return
            except TokenherdError as error:
                failures.append(f"{origin}: {error}")
    raise TokenherdError(
        f"cannot install {PROGRAM} {line} ({'; '.join(failures)}); {HOW_TO_INSTALL}, "
        f"and name its version, such as 2.12, in {SETTING}"
    )


def _from_release(release: str, scratch: Path) -> Path:
    architecture = GO_ARCHITECTURES.get(platform.machine(), platform.machine())
    stem = f"{PROGRAM}-{release}-{sys.platform}-{architecture}"
    name = f"{stem}.tar.gz"
    checksums = [
        line.split() for line in _download(release, "SHA256SUMS").decode(errors="replace").splitlines()
    ]
    archive = _download(release, name)
    if [hashlib.sha256(archive).hexdigest(), name] not in checksums:
        raise TokenherdError(f"{name} does not match its published checksum")
    program = scratch / PROGRAM
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            member = tar.extractfile(f"{stem}/{PROGRAM}")
            program.write_bytes(member.read() if member else b"")
    except (tarfile.TarError, KeyError) as error:
        raise TokenherdError(f"cannot unpack {name}: {error}") from error
    program.chmod(0o755)
    return program


def _download(release: str, name: str) -> bytes:
    try:
        with urllib.request.urlopen(f"{RELEASES}/{release}/{name}", timeout=30) as response:
            return bytes(response.read())
    except (OSError, http.client.HTTPException) as error:
        raise TokenherdError(f"cannot download {name}: {error}") from error
