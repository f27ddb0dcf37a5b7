"""Containers run as plain processes, since there is no kubelet and no Docker engine.

Each gets its own command, environment and files. Only paths and addresses are rewritten, to a private folder
and to loopback.
"""

import base64
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from tests.support.chart import pick
from tests.support.herd import Service
from tests.support.waiting import eventually
from tokenherd.embedded_nats.ports import LOOPBACK
from tokenherd.sandbox import PrivateFolder, ReservedPort, ensure_nats_server
from tokenherd.sandbox.certificates import Authority, _name

_MOUNTED = re.compile(r"(?<![\w/.])/(etc/(nats|tls|tokenherd)|data|examples)\b")


class Containers(ExitStack):
    def __enter__(self):
        super().__enter__()
        self.folder = self.enter_context(PrivateFolder("tokenherd-containers-"))
        self.started = []
        return self

    def __exit__(self, failure, *more):
        if failure:
            print(*(f"--- {it.name}\n{it.log.read_text()[-4000:]}" for it in self.started), sep="\n")
        return super().__exit__(failure, *more)

    def port(self):
        return self.enter_context(ReservedPort())

    def logs(self):
        return "".join(container.log.read_text() for container in self.started)

    def run(self, name, command, environment, files, addresses):
        root = self.folder / name

        def here(text):
            for theirs, port in addresses.items():
                text = re.sub(rf"{re.escape(theirs)}(?!\d)", f"{LOOPBACK}:{port}", text)
            assert "0.0.0.0" not in text
            return _MOUNTED.sub(lambda path: f"{root}{path[0]}", text)

        root.mkdir(exist_ok=True)
        for path, text in files.items():
            (file := Path(here(path))).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(here(text) if path.endswith(".conf") else text)
        search = os.pathsep.join(
            [str(Path(sys.executable).parent), str(ensure_nats_server().parent), os.defpath]
        )
        env = {key: here(value) for key, value in environment.items()} | {"PATH": search, "HOME": str(root)}
        self.started.append(Service(list(map(here, command)), log=root / "log", env=env, name=name))
        self.callback(self.started[-1].kill)
        self.started[-1].execute = lambda command: subprocess.run(
            list(map(here, command)), env=env, capture_output=True, timeout=30
        )
        return self.started[-1]


class Pods(Containers):
    """The workloads of a release named tokenherd. `manifests` also has the Secrets that the user brings."""

    def __init__(self, manifests):
        super().__init__()
        self.manifests = manifests
        self.nats_ports = []

    def start_nats(self):
        spec = pick(self.manifests, "StatefulSet")["spec"]
        if spec["replicas"] > 1 and not shutil.which("wget", path=os.defpath):
            pytest.skip("the startup probe of three NATS servers needs wget")
        self._ports = {
            f"tokenherd-nats-{i}": {port: self.port() for port in (4222, 6222, 8222)}
            for i in range(spec["replicas"])
        }
        self.nats_ports = [ports[4222] for ports in self._ports.values()]
        servers = list(map(self.start_nats_pod, self._ports))
        eventually(lambda: any(server.probes_pass() for server in servers), "NATS to start", 60)
        return list(map(self._restarted_if_unready, servers))

    def _restarted_if_unready(self, server):
        """As a kubelet does when a startup probe keeps failing."""
        with suppress(AssertionError):
            return eventually(lambda: server.probes_pass() and server, "its probes to pass", 10)
        server.stop()
        self.started.remove(server)
        server = self.start_nats_pod(server.name)
        server.wait_until(server.probes_pass, 60)
        return server

    def start_nats_pod(self, name):
        """From the manifests as they are now, on the pod's earlier ports and data."""
        workload = pick(self.manifests, "StatefulSet")
        domain = f"{workload['spec']['serviceName']}.{workload['metadata']['namespace']}.svc"
        hosts = {f"{pod}.{domain}": pod for pod in self._ports} | {"0.0.0.0": name, LOOPBACK: name}
        addresses = {
            f"{host}:{theirs}": port
            for host, pod in hosts.items()
            for theirs, port in self._ports[pod].items()
        }
        return self._start(name, workload, addresses, self._ports[name][8222])

    def start(self, service, kubeconfig, addresses=None):
        workload, port = pick(self.manifests, "Deployment", service), self.port()
        more = {"KUBECONFIG": kubeconfig, "TOKENHERD_LISTEN": f"{LOOPBACK}:{port}"}
        if self.nats_ports:
            more["NATS_URL"] = ",".join(f"nats://{LOOPBACK}:{port}" for port in self.nats_ports)
        return self._start(f"{service}-{len(self.started)}", workload, addresses or {}, port, more)

    def password(self, key):
        return self._secret("tokenherd-nats", key)

    def nats_url(self, user, key):
        return f"nats://{user}:{self.password(key)}@{LOOPBACK}:{self.nats_ports[0]}"

    def _start(self, name, workload, addresses, probed, more=None):
        pod = workload["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        volumes = {volume["name"]: volume for volume in pod.get("volumes", ())}
        files = {
            f"{mount['mountPath']}/{file}": text
            for mount in container.get("volumeMounts", ())
            for file, text in self._files(volumes.get(mount["name"], {})).items()
        }
        environment = {variable["name"]: self._value(variable, name) for variable in container["env"]}
        command = [*container.get("command", ["tokenherd"]), *container.get("args", ())]
        started = self.run(name, command, environment | (more or {}), files, addresses)
        started.port = probed

        def passes(probe):
            if "exec" in probe:
                return started.execute(probe["exec"]["command"]).returncode == 0
            return started.fetch(probe["httpGet"]["path"]).ok

        def probes_pass():
            try:
                return all(passes(container[f"{kind}Probe"]) for kind in ("startup", "liveness", "readiness"))
            except OSError:
                return False

        started.probes_pass = probes_pass
        return started

    def _value(self, variable, pod_name):
        match variable.get("valueFrom"):
            case {"secretKeyRef": {"name": name, "key": key}}:
                return self._secret(name, key)
            case {"fieldRef": {"fieldPath": "metadata.name"}}:
                return pod_name
        return variable["value"]

    def _files(self, volume):
        match volume:
            case {"configMap": {"name": name}}:
                return pick(self.manifests, "ConfigMap", name)["data"]
            case {"secret": {"secretName": name}}:
                return {key: self._secret(name, key) for key in pick(self.manifests, "Secret", name)["data"]}
            case {"projected": {"sources": sources}}:
                secrets = [source["secret"] for source in sources]
                return {i["path"]: self._secret(s["name"], i["key"]) for s in secrets for i in s["items"]}
        return {}

    def _secret(self, name, key):
        return base64.b64decode(pick(self.manifests, "Secret", name)["data"][key]).decode()


def secret(name, data):
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in data.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": encoded}


def tls_files(*hosts):
    """As cert-manager writes them, for a server on loopback that is its peers' client too."""
    authority = Authority()
    template = x509.load_pem_x509_certificate(authority.issue_for_server()[0].encode())
    names = template.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    certificate, key = authority._issue(
        _name("nats"),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
        x509.SubjectAlternativeName([*names, *map(x509.DNSName, hosts)]),
    )
    return {"ca.crt": authority.pem, "tls.crt": certificate, "tls.key": key}
