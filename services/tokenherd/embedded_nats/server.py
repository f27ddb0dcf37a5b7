"""One nats-server with JetStream, on loopback, behind a generated password."""

import json
import secrets
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from tokenherd.embedded_nats.binary import HOW_TO_INSTALL, find_nats_server
from tokenherd.embedded_nats.child import Child
from tokenherd.embedded_nats.folders import PrivateFolder, write_private
from tokenherd.embedded_nats.ports import LOOPBACK, ReservedPort
from tokenherd.model.errors import TokenherdError

USER = "tokenherd"


class NatsServer:
    """Runs inside a `with` block. `url` holds the credential, and stays the same across restarts.

    A `folder` that is given keeps the data afterwards. Without one, a temporary folder is used.
    """

    folder: Path
    port: int
    url: str
    process: Child

    def __init__(self, program: Path | None = None, *, folder: Path | None = None, config: str = "") -> None:
        program = program or find_nats_server()
        if program is None:
            raise TokenherdError(f"found no nats-server: set NATS_URL, or {HOW_TO_INSTALL}")
        self._program = program
        self._given_folder = folder
        self._config = config

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = self._given_folder or stack.enter_context(PrivateFolder("tokenherd-nats-"))
            self.port = stack.enter_context(ReservedPort())
            password = secrets.token_hex(24)
            self.url = f"nats://{USER}:{password}@{LOOPBACK}:{self.port}"
            # In a file, because every user of the machine can read a command line.
            config = write_private(
                self.folder / "nats.conf",
                f'authorization {{ user: "{USER}", password: "{password}" }}\n{self._config}',
            )
            stack.callback(config.unlink, missing_ok=True)
            self._launch()
            stack.callback(self.stop)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self) -> None:
        """Start it again, unless it is running, and wait until it takes clients."""
        if self.process.returncode is not None:
            self.process.kill()
            self._launch()

    def stop(self) -> None:
        self.process.stop(timeout=3)

    def restart(self) -> None:
        self.stop()
        self.start()

    def wipe(self) -> None:
        """Lose all JetStream data. A running server is restarted; a stopped one stays stopped."""
        was_running = self.process.returncode is None
        self.stop()
        shutil.rmtree(self.folder / "jetstream", ignore_errors=True)
        if was_running:
            self.start()

    def _launch(self) -> None:
        self.process = Child(
            [
                self._program,
                f"--config={self.folder / 'nats.conf'}",
                f"--addr={LOOPBACK}",
                f"--port={self.port}",
                "--jetstream",
                f"--store_dir={self.folder}",
            ],
            log=self.folder / "nats-server.log",
        )
        try:
            self.process.wait_until(lambda: server_id_at(self.port))
        except BaseException:
            self.process.kill()
            raise


def server_id_at(port: int) -> str | None:
    """The id in a NATS server's greeting, which is new for each start. Sends nothing."""
    try:
        with socket.create_connection((LOOPBACK, port), timeout=2) as peer, peer.makefile("rb") as lines:
            return str(json.loads(lines.readline(65536).removeprefix(b"INFO "))["server_id"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
