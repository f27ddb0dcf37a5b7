"""Where the programs come from. Releases and channels are served from a temporary folder."""

import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tokenherd.embedded_nats import binary
from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox import NatsServer, ensure_nats_server, ensure_tools, find_nats_server
from tokenherd.sandbox import tools as installer

SCRIPT = b"#!/bin/sh\n"


def place(path, content=SCRIPT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)
    return path


def archive(mode, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """An empty cache, nothing on PATH, and a release server that has no files yet."""
    monkeypatch.setenv("TOKENHERD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(binary, "SYSTEM_FOLDERS", (str(tmp_path / "sbin"),))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "releases")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(binary, "RELEASES", f"http://127.0.0.1:{server.server_port}")
        yield
        server.shutdown()


@pytest.fixture
def release(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    stem = f"nats-server-{binary.RELEASE}-{sys.platform}-arm64"
    packed = archive("w:gz", {f"{stem}/nats-server": SCRIPT + b"# release"})
    folder = tmp_path / "releases" / binary.RELEASE
    sums = f"{'0' * 64}  other.zip\n{hashlib.sha256(packed).hexdigest()}  {stem}.tar.gz\n"
    place(folder / "SHA256SUMS", sums.encode())
    return place(folder / f"{stem}.tar.gz", packed)


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """A conda channel with one package, which is all that the sandbox asks for."""
    platform = "noarch"
    index = {
        "name": "hello",
        "version": "1",
        "build": "0",
        "build_number": 0,
        "depends": [],
        "subdir": platform,
    }
    paths = {"paths_version": 1, "paths": [{"_path": "bin/hello", "path_type": "hardlink"}]}
    files = {"info/index.json": json.dumps(index).encode(), "info/paths.json": json.dumps(paths).encode()}
    packed = archive("w:bz2", {**files, "bin/hello": SCRIPT})
    folder = tmp_path / "channel"
    place(folder / platform / "hello-1-0.tar.bz2", packed)
    listing = {"hello-1-0.tar.bz2": {**index, "sha256": hashlib.sha256(packed).hexdigest()}}
    place(folder / platform / "repodata.json", json.dumps({"packages": listing}).encode())
    place(tmp_path / "bin" / "nats-server")
    monkeypatch.setattr(installer, "CHANNEL", folder.as_uri())
    monkeypatch.setattr(installer, "PACKAGES", ("hello",))
    return folder


def test_nats_server_is_looked_for_on_path_then_in_sbin_then_in_the_cache(tmp_path, release):
    assert find_nats_server() is None
    for folder in ("cache", "sbin", "bin"):
        program = place(tmp_path / folder / "nats-server")
        assert find_nats_server() == ensure_nats_server() == program


def test_a_nats_server_of_another_line_runs_tokenherd_but_not_the_sandbox(tmp_path, release, monkeypatch):
    old = place(tmp_path / "bin/nats-server", SCRIPT + b"echo nats-server: v2.9.10")

    assert find_nats_server() == old and ensure_nats_server().read_bytes().endswith(b"# release")
    monkeypatch.setenv("TOKENHERD_SANDBOX_NATS", "2.9")
    assert ensure_nats_server() == old


def test_running_nats_never_downloads_it(release):
    with pytest.raises(TokenherdError, match="found no nats-server"):
        NatsServer()


def test_without_apt_the_release_is_installed(release):
    program = ensure_nats_server()

    assert program.read_bytes().endswith(b"# release")
    assert find_nats_server() == program


def test_a_release_with_another_checksum_is_refused(release):
    release.write_bytes(release.read_bytes() + b"\0")

    with pytest.raises(TokenherdError, match="does not match its published checksum"):
        ensure_nats_server()
    assert find_nats_server() is None


def test_when_all_fails_it_says_why_and_how_to_install():
    with pytest.raises(TokenherdError, match=r"no apt-get.*cannot download.*404.*apt install nats-server"):
        ensure_nats_server()


@pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt-get")
def test_debians_package_comes_before_the_release_even_with_no_package_lists(tmp_path, monkeypatch, release):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    control = "Package: nats-server\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: b\n"
    place(tmp_path / "package/DEBIAN/control", control.encode())
    place(tmp_path / "package/usr/sbin/nats-server", SCRIPT + b"# debian")
    repository = tmp_path / "repository"
    repository.mkdir()
    subprocess.run(["dpkg-deb", "--build", tmp_path / "package", repository / "a.deb"], check=True)
    package = (repository / "a.deb").read_bytes()
    entry = f"{control}Filename: a.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    place(repository / "Packages", entry.encode())
    place(tmp_path / "apt/sources.list", f"deb [trusted=yes] copy:{repository} ./\n".encode())
    settings = f'Dir::Etc "{tmp_path}/apt"; Dir::State "{tmp_path}/apt"; Dir::Cache "{tmp_path}/apt";\n'
    monkeypatch.setenv("APT_CONFIG", str(place(tmp_path / "apt.conf", settings.encode())))

    assert ensure_nats_server().read_bytes().endswith(b"# debian")


def test_concurrent_callers_install_once_and_later_ones_need_no_channel(channel):
    lines = []
    with ThreadPoolExecutor() as pool:
        (tools,) = set(pool.map(ensure_tools, [lines.append] * 3))
    assert (tools.bin / "hello").read_bytes() == SCRIPT
    assert sum(line.startswith("Installing") for line in lines) == 1

    shutil.rmtree(channel)
    assert ensure_tools(progress=pytest.fail) == tools


def test_a_half_finished_installation_is_done_again(channel):
    tools = ensure_tools()
    (tools.bin.parent / ".complete").unlink()
    (tools.bin / "hello").unlink()

    assert (ensure_tools().bin / "hello").exists()


def test_a_channel_that_fails_gives_one_line(channel):
    shutil.rmtree(channel)

    with pytest.raises(TokenherdError, match=r"\Acannot install Kubernetes from .*\Z"):
        ensure_tools()


def test_a_missing_extra_is_named(channel, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)

    with pytest.raises(TokenherdError, match="`sandbox` extra"):
        ensure_tools()


@pytest.mark.parametrize(("system", "machine"), [("linux", "aarch64"), ("darwin", "x86_64")])
def test_a_platform_without_the_packages_is_told_before_any_download(channel, monkeypatch, system, machine):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr("platform.machine", lambda: machine)

    with pytest.raises(
        TokenherdError, match=f"only on x86-64 Linux and Apple silicon .* {system} {machine};"
    ):
        ensure_tools(progress=pytest.fail)
