"""The demo, and the package as a user installs it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.herd import CRD, ROOT, TOKENHERD, clean_environment
from tokenherd.demo.scenario import EXAMPLE

UV = Path(sys.executable).with_name("uv")


def run(*command, cwd=None, **environment):
    # Without bytecode, each process of a new installation would compile all of its imports again.
    settings = clean_environment() | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    return subprocess.run(command, cwd=cwd, env=settings, capture_output=True, text=True)


@pytest.mark.slow
def test_the_demo_holds_when_installed_from_a_built_package(tools, tmp_path):
    assert (ROOT / "examples/managedtoken.yaml").read_text() == EXAMPLE
    build = run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl") if build.returncode == 0 else pytest.fail(build.stderr)

    result = run(install(tmp_path, f"tokenherd[sandbox] @ {wheel.as_uri()}"), "demo", cwd=tmp_path)

    assert result.returncode == 0, result.stdout + result.stderr
    for shown in ("(Unauthorized)", "serviceaccount.replaced", "token.invalidated", " ms after"):
        assert shown in result.stdout


@pytest.mark.slow
def test_it_installs_from_a_git_url_and_says_which_extra_the_sandbox_needs(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "services", source / "services", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "."), (*identity, "commit", "-m", "source")):
        assert run("git", *arguments, cwd=source).returncode == 0

    tokenherd = install(tmp_path, f"tokenherd @ git+{source.as_uri()}")

    assert run(tokenherd, "crds", cwd=tmp_path).stdout == CRD
    assert "no kubeconfig at absent" in run(tokenherd, "run", cwd=tmp_path, KUBECONFIG="absent").stderr
    refusal = run(tokenherd, "demo", cwd=tmp_path, TOKENHERD_CACHE_DIR=str(tmp_path / "cache"))
    assert refusal.returncode == 2 and "sandbox" in refusal.stderr


def install(folder, requirement):
    """Into a new environment, at the locked versions."""
    venv = folder / "venv"
    assert run(UV, "venv", "--python", sys.executable, venv).returncode == 0
    pins = [
        line.removesuffix("\\")
        for line in (ROOT / "requirements.lock").read_text().splitlines()
        if "==" in line
    ]
    (folder / "pins.txt").write_text("\n".join(pins))
    installed = run(UV, "pip", "install", "--python", venv, "--constraint", folder / "pins.txt", requirement)
    assert installed.returncode == 0, installed.stderr
    return venv / "bin/tokenherd"


@pytest.mark.slow
def test_the_demo_fails_when_a_step_does_not_hold(tools):
    # With no services started, nothing ever becomes ready.
    script = (
        "from tokenherd.demo.shell import Shell; from tokenherd.cli import main; import sys;"
        "running = Shell.running; Shell.running = lambda shell, *_: running(shell);"
        "kubectl = Shell.try_kubectl;"
        "Shell.try_kubectl = lambda shell, *words, **rest:"
        "  kubectl(shell, *words, *['--timeout=1s'] * ('--for=condition=Ready' in words), **rest);"
        "sys.argv[1:] = ['demo']; main()"
    )

    result = run(sys.executable, "-c", script)

    assert result.returncode == 1 and result.stderr.startswith("FAILED: kubectl wait")


def test_help_loads_no_client_library():
    result = run(TOKENHERD[0], "-X", "importtime", *TOKENHERD[1:], "--help")

    assert "reconciler" in result.stdout
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert loaded.isdisjoint({"nats", "kubernetes_asyncio", "aiohttp", "opentelemetry", "rattler"})
