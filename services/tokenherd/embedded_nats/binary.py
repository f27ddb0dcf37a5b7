"""Finding or installing nats-server, which conda-forge does not have."""

import hashlib
import http.client
import io
import platform
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

from tokenherd.embedded_nats import installing
from tokenherd.embedded_nats.installing import Progress, find_program, locked_cache, print_progress
from tokenherd.model.errors import TokenherdError

PROGRAM = "nats-server"
# Debian installs it there, off an ordinary user's PATH.
SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/sbin")
RELEASES = "https://github.com/nats-io/nats-server/releases/download"
RELEASE = "v2.10.27"
GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
HOW_TO_INSTALL = "put nats-server 2.9 or later on PATH (apt install nats-server, or brew install nats-server)"


def find_nats_server() -> Path | None:
    """Never downloads."""
    return find_program(PROGRAM, *SYSTEM_FOLDERS)


def ensure_nats_server(progress: Progress = print_progress) -> Path:
    if found := find_nats_server():
        return found
    with locked_cache(progress) as cache:
        return find_nats_server() or _install(cache, progress)


def _install(cache: Path, progress: Progress) -> Path:
    failures = []
    for origin, fetch in (("Debian's package", _from_debian), ("its makers' release", _from_release)):
        progress(f"Installing {PROGRAM} from {origin}")
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            try:
                program = fetch(Path(scratch))
                installing.run(program, "--version", cwd=cache)
                return program.replace(cache / PROGRAM)
            except TokenherdError as error:
                failures.append(f"{origin}: {error}")
    raise TokenherdError(f"cannot install {PROGRAM} ({'; '.join(failures)}); {HOW_TO_INSTALL}")


def _from_debian(scratch: Path) -> Path:
    return installing.unpack(PROGRAM, PROGRAM, scratch)


def _from_release(scratch: Path) -> Path:
    architecture = GO_ARCHITECTURES.get(platform.machine(), platform.machine())
    stem = f"{PROGRAM}-{RELEASE}-{sys.platform}-{architecture}"
    name = f"{stem}.tar.gz"
    checksums = [line.split() for line in _download("SHA256SUMS").decode(errors="replace").splitlines()]
    archive = _download(name)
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


def _download(name: str) -> bytes:
    try:
        with urllib.request.urlopen(f"{RELEASES}/{RELEASE}/{name}", timeout=30) as response:
            return bytes(response.read())
    except (OSError, http.client.HTTPException) as error:
        raise TokenherdError(f"cannot download {name}: {error}") from error
