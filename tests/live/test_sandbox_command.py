"""`tokenherd sandbox`, and that nothing is left however it ends."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import eventually
from tokenherd.sandbox import Child

SERVERS = {"etcd", "kube-apiserver", "kube-controller-manager", "nats-server"}


@pytest.fixture
def command(tools, tmp_path):
    """Its temporary folder has a name that needs quoting in a shell."""
    temporary = tmp_path / "it's temporary"
    temporary.mkdir()
    argv = [sys.executable, "-m", "tokenherd", "sandbox"]
    with Child(argv, log=tmp_path / "log", env={**os.environ, "TMPDIR": str(temporary)}) as child:
        yield child
    eventually(lambda: not list(temporary.iterdir()), "the sandbox's folders to go")


def wait_until_ready(command):
    command.wait_until(lambda: "Ctrl-C stops" in command.log.read_text())


def started_by(command):
    return psutil.Process(command.pid).children(recursive=True)


def servers_of(command):
    servers = {}
    for process in started_by(command):
        with suppress(psutil.Error, IndexError):
            servers[Path(process.cmdline()[0]).name] = process
    return {name: process for name, process in servers.items() if name in SERVERS}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def leaving_no_process(command):
    started = started_by(command)
    assert started
    yield
    eventually(lambda: not any(map(is_alive, started)), "every process that it started to end")


def test_its_env_file_works_in_a_shell_and_ctrl_c_leaves_nothing(command):
    wait_until_ready(command)
    assert set(servers_of(command)) == SERVERS
    source = command.log.read_text().partition("In another shell: ")[2].splitlines()[0]
    assert Path(shlex.split(source)[1]).read_text() in command.log.read_text()

    script = f'{source} && echo "$NATS_URL" && kubectl get --raw /readyz'
    url, answer = subprocess.check_output(["sh", "-c", script], text=True).split()
    assert url.startswith("nats://tokenherd:")
    assert answer == "ok"

    with leaving_no_process(command):
        command.signal(signal.SIGINT)
        assert command.wait(10) == 0


def test_a_killed_parent_leaves_nothing(command):
    command.wait_until(lambda: "kube-apiserver" in servers_of(command))

    with leaving_no_process(command):
        command.signal(signal.SIGKILL)


def test_sigterm_while_it_starts_leaves_nothing(command):
    command.wait_until(lambda: "kube-apiserver" in servers_of(command))

    with leaving_no_process(command):
        command.signal(signal.SIGTERM)
        assert command.wait(10) == 0


@pytest.mark.slow
def test_a_server_that_dies_ends_it_with_the_reason(command):
    wait_until_ready(command)

    with leaving_no_process(command):
        servers_of(command)["nats-server"].kill()
        assert command.wait(10) == 2

    output = command.log.read_text()
    assert output.splitlines()[-1].startswith("error: nats-server was killed by signal 9; its log ends: ")
    assert "Traceback" not in output
