"""etcd, kube-apiserver, kube-controller-manager and NATS, started and ended together."""

import http.client
import secrets
import ssl
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from tokenherd.embedded_nats.child import Child
from tokenherd.embedded_nats.folders import PrivateFolder, write_private
from tokenherd.embedded_nats.installing import require_extra
from tokenherd.embedded_nats.ports import LOOPBACK, ReservedPort
from tokenherd.embedded_nats.server import NatsServer
from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox import configuration
from tokenherd.sandbox.tools import Tools, ensure_tools

APISERVER = "kube-apiserver"
# Nothing is inherited: etcd would read ETCD_*, and gRPC the proxy settings. A higher GOGC starts faster.
SERVER_ENVIRONMENT = {"GOGC": "200"}


class Sandbox:
    """Runs inside a `with` block, which is entered once every server is ready.

    `apiserver_flags` come last, so they override the sandbox's own. They are read at each start.
    """

    folder: Path
    kubeconfig: Path
    server: str
    ca_pem: str
    admin_token: str

    def __init__(
        self,
        tools: Tools | None = None,
        *,
        controller_manager: bool = True,
        nats: bool = True,
        apiserver_flags: Sequence[str] = (),
        audit_log: bool = False,
    ) -> None:
        require_extra("cryptography")
        from tokenherd.sandbox.certificates import Authority

        self.tools = tools or ensure_tools()
        self.apiserver_flags = list(apiserver_flags)
        self.nats = NatsServer(self.tools.nats_server) if nats else None
        self.processes: dict[str, Child] = {}
        """The Kubernetes servers that should be running, by program name."""
        self._authority = Authority()
        self._runs_controllers = controller_manager
        self._audits = audit_log

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = stack.enter_context(PrivateFolder("tokenherd-sandbox-"))
            self._port = stack.enter_context(ReservedPort())
            self.server = f"https://{LOOPBACK}:{self._port}"
            stack.callback(self._kill_all)
            etcd = self._launch("etcd", configuration.ETCD_FLAGS)
            self._write_files()
            if self.nats:
                stack.enter_context(self.nats)
            # An API server that finds no socket backs off for a second.
            etcd.wait_until((self.folder / configuration.ETCD_CLIENTS.removeprefix("unix://")).exists)
            self.start_apiserver()
            if self._runs_controllers:
                manager = self._launch("kube-controller-manager", configuration.CONTROLLER_MANAGER_FLAGS)
                manager.wait_until(self._controllers_have_acted)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def nats_url(self) -> str:
        if self.nats is None:
            raise TokenherdError("this sandbox was made with nats=False")
        return self.nats.url

    @property
    def audit_log(self) -> Path:
        """The API server's own log of requests, one JSON object a line."""
        if not self._audits:
            raise TokenherdError("this sandbox was made without audit_log=True")
        return self.folder / "audit.log"

    def issue_client_certificate(self, user: str, groups: Sequence[str] = ()) -> tuple[str, str]:
        """A certificate and its key, as PEM, that the API server takes for this user."""
        return self._authority.issue_for_client(user, groups)

    def stop_apiserver(self) -> None:
        # Killed, because a graceful end waits a minute for open watches. Its state is all in etcd.
        if apiserver := self.processes.pop(APISERVER, None):
            apiserver.kill()

    def start_apiserver(self) -> None:
        """Start it on the same port and data, unless it is running, and wait until it is ready."""
        if APISERVER not in self.processes:
            audit = configuration.AUDIT_FLAGS if self._audits else ()
            port = f"--secure-port={self._port}"
            self._launch(APISERVER, [*configuration.APISERVER_FLAGS, port, *audit, *self.apiserver_flags])
        self.processes[APISERVER].wait_until(self._apiserver_is_ready)

    def raise_if_dead(self) -> None:
        """Raise the reason if a server that should be running has ended."""
        for process in self.processes.values():
            process.raise_if_dead()
        if self.nats:
            self.nats.process.raise_if_dead()

    def _write_files(self) -> None:
        from tokenherd.sandbox.certificates import new_signing_key

        self.ca_pem = self._authority.pem
        self._tls = ssl.create_default_context(cadata=self.ca_pem)
        self.admin_token, manager_token = secrets.token_hex(24), secrets.token_hex(24)
        certificate, key = self._authority.issue_for_server()
        files = {
            "ca.crt": self.ca_pem,
            "apiserver.crt": certificate,
            "apiserver.key": key,
            "signing.key": new_signing_key(),
            "tokens.csv": configuration.token_file(
                {configuration.ADMIN: self.admin_token, configuration.CONTROLLER_MANAGER: manager_token}
            ),
            "audit-policy.yaml": configuration.AUDIT_POLICY,
            "kubeconfig": configuration.kubeconfig(self.server, self.ca_pem, self.admin_token),
            "controller-manager.kubeconfig": configuration.kubeconfig(
                self.server, self.ca_pem, manager_token
            ),
        }
        for name, text in files.items():
            write_private(self.folder / name, text)
        self.kubeconfig = self.folder / "kubeconfig"

    def _launch(self, name: str, flags: Sequence[str]) -> Child:
        self.processes[name] = Child(
            [self.tools.bin / name, *flags],
            log=self.folder / f"{name}.log",
            env=SERVER_ENVIRONMENT,
            cwd=self.folder,
        )
        return self.processes[name]

    def _kill_all(self) -> None:
        while self.processes:
            self.processes.popitem()[1].kill()

    def _apiserver_is_ready(self) -> bool:
        self.processes["etcd"].raise_if_dead()
        return bool(self._get("/readyz") and self._get("/api/v1/namespaces/default"))

    def _controllers_have_acted(self) -> bool:
        return bool(
            self._get("/api/v1/namespaces/default/serviceaccounts/default")
            and self._get("/api/v1/namespaces/default/configmaps/kube-root-ca.crt")
            # Aggregation is a chain: this rule of `view` reaches `admin` last, through `edit`.
            and b'"pods/log"' in self._get("/apis/rbac.authorization.k8s.io/v1/clusterroles/admin")
        )

    def _get(self, path: str) -> bytes:
        """The body of a successful answer, else nothing."""
        try:
            with closing(
                http.client.HTTPSConnection(LOOPBACK, self._port, timeout=5, context=self._tls)
            ) as api:
                api.request("GET", path, headers={"Authorization": f"Bearer {self.admin_token}"})
                response = api.getresponse()
                return response.read() if response.status == http.HTTPStatus.OK else b""
        except (OSError, http.client.HTTPException):
            return b""
