"""Three nats-servers in one JetStream cluster, on loopback."""

import json
import secrets
import shutil
import signal
from contextlib import ExitStack

import nats.errors

from tests.support.bus import BusClient
from tests.support.proxies import LOOPBACK
from tests.support.waiting import eventually
from tokenherd.embedded_nats.server import server_id_at
from tokenherd.sandbox import Child, PrivateFolder, ReservedPort

NODES = ("n0", "n1", "n2")


class NatsCluster:
    def __init__(self, program):
        self._program = program
        self._running = {}

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = stack.enter_context(PrivateFolder("tokenherd-nats-"))
            self._ports = {node: stack.enter_context(ReservedPort()) for node in NODES}
            route_ports = {node: stack.enter_context(ReservedPort()) for node in NODES}
            login = {"user": "tokenherd", "password": secrets.token_hex(24)}
            origin = f"nats://{login['user']}:{login['password']}@{LOOPBACK}"
            self.url = ",".join(f"{origin}:{port}" for port in self._ports.values())
            self._configs = {
                node: {
                    "server_name": node,
                    "listen": f"{LOOPBACK}:{self._ports[node]}",
                    "accounts": {"tokenherd": {"users": [login]}},
                    "jetstream": {"store_dir": str(self.folder / node)},
                    "cluster": {
                        "name": "chaos",
                        "listen": f"{LOOPBACK}:{route_ports[node]}",
                        "authorization": login,
                        "routes": [f"{origin}:{port}" for port in route_ports.values()],
                    },
                }
                for node in NODES
            }
            self.limit_store(-1)
            stack.callback(self.kill, *NODES)
            self.start()
            self._wait_until_formed()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def start(self):
        """Starts the nodes that are down."""
        for node in sorted(set(NODES) - self._running.keys()):
            command = [self._program, f"--config={self.folder / node}.conf"]
            self._running[node] = Child(command, log=self.folder / f"{node}.log")
        for node, process in self._running.items():
            process.wait_until(lambda node=node: server_id_at(self._ports[node]))

    def _wait_until_formed(self):
        """Of NATS 2.10 servers that start together, one may be left out of the cluster."""

        async def place(js):
            try:
                await js.add_stream(name="FORMED", num_replicas=3)
                return await js.delete_stream("FORMED")
            except nats.errors.Error as error:
                raise AssertionError(repr(error)) from error

        for restarts_left in (3, 2, 1, 0):
            try:
                with BusClient(self.url) as bus:
                    return eventually(lambda: bus.call(place), "the cluster to form", timeout=15)
            except AssertionError:
                if not restarts_left:
                    raise
                self.restart()

    def kill(self, *nodes):
        for node in self._running.keys() & nodes:
            self._running.pop(node).kill()

    def restart(self):
        while self._running:
            self._running.popitem()[1].stop()
        self.start()

    def limit_store(self, size):
        """In bytes, or -1 for no limit."""
        for node, config in self._configs.items():
            config["accounts"]["tokenherd"]["jetstream"] = {"max_file": size}
            (self.folder / f"{node}.conf").write_text(json.dumps(config, indent=1))
        self._signal(signal.SIGHUP)

    def copy_stores(self):
        """As they would be after a power loss, had they last been synced now."""
        self._signal(signal.SIGSTOP)
        try:
            for node in NODES:
                shutil.copytree(self.folder / node, self.folder / f"{node}-copy")
        finally:
            self._signal(signal.SIGCONT)

    def wipe(self):
        """Back to the copies, or with none, to nothing."""
        self.kill(*NODES)
        for node in NODES:
            shutil.rmtree(self.folder / node)
            if (copy := self.folder / f"{node}-copy").exists():
                copy.rename(self.folder / node)
        self.start()

    def _signal(self, number):
        for process in self._running.values():
            process.signal(number)
