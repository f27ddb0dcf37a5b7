"""One service, through all its restarts."""

import signal
import struct
import sys
import threading
from pathlib import Path

from tests.support.herd import kubeconfig_text

NAME, EDGE = "hub", "edge"  # Of the installation, and of its second cluster.
_LAUNCHING = threading.Lock()  # A herd numbers its logs, and has one program.


def program(checkout=Path(__file__).parents[2], without="nothing"):
    return [sys.executable, "-P", checkout / "tests/chaos/service.py", without]


class Seat:
    """Its requests are known by its tokens. It has links and a clock of its own."""

    def __init__(self, stage, command):
        self._stage, self.command, self.links = stage, command, {}
        self._name, self._logins = f"seat-{len(stage.seats)}", set()
        self._clock = stage.herd.folder / f"{self._name}.clock"
        self._clock.write_bytes(struct.pack("d", 0))
        self._environment = {
            "KUBECONFIG": self._kubeconfig("local", f"tokenherd/tokenherd-{command}"),
            "CHAOS_CLOCK": self._clock,
        }
        if stage.wide:
            self.links["nats"] = stage.link_to(stage.herd.nats.url)
            self._environment["NATS_URL"] = self.links["nats"].url
        if stage.wide and command != "scanner":
            path = self._kubeconfig(EDGE, f"tokenherd/tokenherd-{NAME}")
            self._environment["TOKENHERD_CLUSTERS"] = f"{EDGE}={path}"
        self.busy = threading.Lock()
        self.start()

    def _kubeconfig(self, cluster, account):
        stage, path = self._stage, self._stage.herd.folder / f"{self._name}-{cluster}.kubeconfig"
        token = stage.kube.mint(account, expirationSeconds=86400)
        self._logins.add(f"Bearer {token}")
        self.links[cluster] = stage.gateway.links[f"Bearer {token}"]
        path.write_text(kubeconfig_text(stage.gateway.url, stage.gateway.ca_pem, token))
        return path

    def start(self):
        herd, old = self._stage.herd, self._stage.old_release
        with _LAUNCHING:
            current, herd.program = herd.program, program(old) if old else herd.program
            self.service = herd.launch(self.command, PYTHONPATH=old and old / "services", **self._environment)
            herd.program = current

    def wait_until_serving(self):
        self.service.wait_to_say("reconciling" if self.command == "reconciler" else "watching")

    def sent(self, request):
        return request.headers.get("Authorization") in self._logins

    def set_clock(self, seconds_ahead):
        with self._clock.open("r+b") as mapped:
            mapped.write(struct.pack("d", seconds_ahead))

    def kill(self):
        self.service.signal(signal.SIGKILL)

    def restart(self):
        status = self.service.kill()
        assert status == -signal.SIGKILL, f"a {self.command} ended by itself, with status {status}"
        self.start()
