"""The tests' nats-server, and the one that `tokenherd run` keeps for itself."""

import asyncio
import queue
import signal
import socket
import sys
from urllib.parse import urlsplit

import nats
import psutil
import pytest

from tests.support.waiting import eventually
from tokenherd.embedded_nats.private import find_private_nats, private_nats
from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox import Child


@pytest.fixture
def state(tools, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENHERD_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


def streams_at(url, adding=None):
    async def ask():
        async with await nats.connect(url, allow_reconnect=False) as client:
            if adding:
                await client.jetstream().add_stream(name=adding)
            return [info.config.name for info in await client.jetstream().streams_info()]

    return asyncio.run(ask())


def server_using(folder):
    (server,) = [each for each in psutil.Process().children() if str(folder) in " ".join(each.cmdline())]
    return server


def test_a_restart_keeps_the_url_and_data_and_a_wipe_only_the_url(nats_server):
    url = nats_server.url
    streams_at(url, adding="KEPT")

    nats_server.restart()
    assert streams_at(url) == ["KEPT"]

    nats_server.wipe()
    assert streams_at(url) == []


@pytest.mark.skipif(sys.platform != "linux", reason="ports are reserved only on Linux")
def test_the_port_of_a_stopped_server_stays_reserved(nats_server):
    nats_server.stop()

    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(("127.0.0.1", nats_server.port))


def test_a_client_without_the_credential_is_refused(nats_server):
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        streams_at(f"nats://127.0.0.1:{nats_server.port}")


def test_the_private_server_is_found_while_it_runs_and_keeps_its_history(state):
    with private_nats("prod") as url:
        assert find_private_nats("prod") == url
        assert find_private_nats("staging") is None
        streams_at(url, adding="HISTORY")
    assert find_private_nats("prod") is None

    with private_nats("prod") as prod, private_nats("staging") as staging:
        assert streams_at(prod) == ["HISTORY"]
        assert streams_at(staging) == []


def test_the_credential_is_only_in_private_files(state):
    with private_nats("prod") as url:
        password = urlsplit(url).password
        assert password not in " ".join(server_using(state).cmdline())
        holders = [
            path for path in state.rglob("*") if path.is_file() and password.encode() in path.read_bytes()
        ]
        assert {path.stat().st_mode & 0o777 for path in holders} == {0o600}


def test_a_second_holder_is_refused_and_harms_nothing(state):
    with private_nats("prod") as url:
        with (
            pytest.raises(TokenherdError, match="another `tokenherd run` named 'prod'"),
            private_nats("prod"),
        ):
            pass
        assert find_private_nats("prod") == url


def test_the_holder_hears_that_the_server_died(state):
    deaths = queue.Queue()
    with private_nats("prod", on_death=deaths.put):
        server_using(state).kill()

        assert "nats-server was killed by signal 9" in str(deaths.get(timeout=10))
        assert find_private_nats("prod") is None


def test_it_needs_no_extra_and_a_killed_holder_frees_the_name(state, tmp_path):
    script = (
        "import signal, sys\n"
        "sys.modules.update(rattler=None, cryptography=None)\n"
        "from tokenherd.embedded_nats.private import private_nats\n"
        "with private_nats('prod'): signal.pause()"
    )
    with Child([sys.executable, "-c", script], log=tmp_path / "log") as holder:
        holder.wait_until(lambda: find_private_nats("prod"))
        holder.signal(signal.SIGKILL)
        holder.wait(10)
        eventually(lambda: find_private_nats("prod") is None, "the server to end with its holder")

    with private_nats("prod") as url:
        assert find_private_nats("prod") == url
