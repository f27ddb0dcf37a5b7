"""The sandbox's programs, installed from conda-forge into the user's cache."""

import asyncio
import hashlib
import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tokenherd.embedded_nats.binary import ensure_nats_server
from tokenherd.embedded_nats.folders import cache_folder
from tokenherd.embedded_nats.installing import (
    Progress,
    chosen_version,
    locked_cache,
    print_progress,
    require_extra,
)
from tokenherd.model.errors import TokenherdError

CHANNEL = "conda-forge"
PLATFORMS = (("linux", "x86_64"), ("darwin", "arm64"))  # Where it has these packages.
KUBERNETES, HELM = "1.34", "4"
PACKAGES = ("etcd", "kubernetes-client {}.*", "kubernetes-server {}.*")
TEST_PACKAGES = ("actionlint", "docker-compose", "kubernetes-helm", "kustomize", "prometheus")


@dataclass(frozen=True)
class Tools:
    bin: Path
    """Holds the programs of every package in `PACKAGES`."""
    nats_server: Path

    @property
    def kubectl(self) -> Path:
        return self.bin / "kubectl"


def ensure_tools(progress: Progress = print_progress) -> Tools:
    """Install what is missing. When nothing is, this touches no network and says nothing."""
    version = chosen_version("TOKENHERD_SANDBOX_KUBERNETES", KUBERNETES)
    kubernetes = _ensure_packages("Kubernetes", tuple(each.format(version) for each in PACKAGES), progress)
    return Tools(bin=kubernetes / "bin", nats_server=ensure_nats_server(progress))


def ensure_test_tools() -> Path:
    """The folder of the programs that only the tests need."""
    return _ensure_packages("the tests' programs", TEST_PACKAGES, print_progress) / "bin"


def ensure_helm() -> Path:
    if (version := chosen_version("TOKENHERD_SANDBOX_HELM", HELM)) == HELM:
        return ensure_test_tools() / "helm"
    return _ensure_packages("helm", (f"kubernetes-helm {version}.*",), print_progress) / "bin/helm"


def ensure_python(version: str) -> Path:
    return _ensure_packages("Python", (f"python {version}.*",), print_progress) / "bin/python"


def ensure_release_tools() -> Path:
    return _ensure_packages("the release's programs", ("kubernetes-helm", "syft"), print_progress) / "bin"


def _ensure_packages(what: str, packages: tuple[str, ...], progress: Progress) -> Path:
    # Another list gets another folder, so checkouts of different ages can share the cache.
    digest = hashlib.sha256(repr((packages, sys.platform, platform.machine())).encode()).hexdigest()
    prefix = cache_folder() / f"tools-{digest[:12]}"
    # Conda packages cannot be moved once installed, so a file written last shows that all is there.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    if (sys.platform, platform.machine()) not in PLATFORMS:
        raise TokenherdError(
            f"the sandbox runs only on x86-64 Linux and Apple silicon Macs, since {CHANNEL} has no "
            f"Kubernetes 1.34 for {sys.platform} {platform.machine()}; `tokenherd run` works with any cluster"
        )
    require_extra("rattler")
    with locked_cache(progress) as cache:
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                asyncio.run(_install(packages, prefix, cache / "downloads", progress))
            except Exception as error:  # rattler's exceptions share no base class.
                cause = " ".join(str(error).split())
                raise TokenherdError(f"cannot install {what} from {CHANNEL}: {cause}") from error
            complete.touch()
            shutil.rmtree(cache / "downloads", ignore_errors=True)  # Including those of interrupted installs.
    return prefix


async def _install(packages: tuple[str, ...], prefix: Path, downloads: Path, progress: Progress) -> None:
    import rattler

    progress(f"Looking up {', '.join(packages)} on {CHANNEL}")
    records = await rattler.solve(
        [CHANNEL],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    progress(f"Installing {len(records)} packages ({megabytes:.0f} MB) into {prefix}; this happens once")
    await rattler.install(
        records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty()
    )
