"""compose.yaml, as docker-compose reads it, with its services run as processes."""

import json
import re
import subprocess
from pathlib import Path

from tests.support.containers import Containers
from tests.support.herd import ROOT, Herd
from tests.support.waiting import eventually
from tokenherd.sandbox.tools import ensure_test_tools

PORTS = ("NATS_PORT", "WATCHER_PORT", "RECONCILER_1_PORT", "RECONCILER_2_PORT")
SERVICES = ("watcher", "reconciler-1", "reconciler-2")


def read_compose(folder, **environment):
    subprocess.run(["make", "--silent", "--file", ROOT / "Makefile", ".env"], cwd=folder, check=True)
    command = [
        ensure_test_tools() / "docker-compose",
        "--env-file",
        folder / ".env",
        "config",
        "--format=json",
    ]
    environment = {name: str(value) for name, value in (environment | {"HOME": folder}).items()}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def mounted(service):
    files = {}
    for volume in service["volumes"]:
        if volume["type"] == "bind":
            source = Path(volume["source"])
            inside = (
                {f"/{file.name}": file for file in source.glob("*.py")} if source.is_dir() else {"": source}
            )
            files |= {volume["target"] + name: file.read_text() for name, file in inside.items()}
    return files


def test_every_port_is_on_loopback_and_the_passwords_are_private(tmp_path):
    services = read_compose(tmp_path)

    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }
    assert all(services[name]["command"][1].startswith("--listen=127.0.0.1:") for name in SERVICES)
    assert services["watcher"]["volumes"][0]["source"] == str(tmp_path / ".kube/config")
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0


def test_a_token_heals_and_the_consumer_and_the_collector_hear_of_it(kube, ns, collector, tmp_path):
    entrypoint = json.loads(re.search("ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text())[1])
    with Herd(kube) as herd, Containers() as containers:
        ports = {name: containers.port() for name in PORTS}
        services = read_compose(
            tmp_path, KUBECONFIG=kube.sandbox.kubeconfig, OTLP_PORT=collector.server_port, **ports
        )
        del services["traces"]
        published = {f"0.0.0.0:{port['target']}": port["published"] for port in services["nats"]["ports"]}
        running = {
            name: containers.run(
                name,
                [*(service.get("entrypoint") or entrypoint), *service.get("command", ())],
                service["environment"],
                mounted(service),
                published,
            )
            for name, service in services.items()
        }

        first = herd.ready(f"{ns}/app")
        for name, port in zip(SERVICES, PORTS[1:], strict=True):
            running[name].port = ports[port]
            running[name].wait_to_say("watching" if name == "watcher" else "reconciling")
            assert running[name].fetch("/readyz").ok
        kube.delete("ServiceAccount", f"{ns}/app")

        assert kube.accepts(herd.token(f"{ns}/app", other_than=first))
        eventually(lambda: "token.invalidated" in running["consumer"].log.read_text(), "the consumer")
        running["watcher"].stop()  # It sends its spans as it ends.
        eventually(lambda: any(b"tokenherd-watcher" in body for body in collector.bodies), "a trace")
        assert not [text for text in services["nats"]["environment"].values() if text in containers.logs()]
