"""The settings of a connection to one API server, and keeping its credentials current."""

import math
import time
from typing import Protocol

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace
from yarl import URL

from tokenherd.kube.auth.reloading_file import ReloadingFile
from tokenherd.kube.auth.schema import Opaque
from tokenherd.model.errors import TokenherdError

ISSUE_TIMEOUT_SECONDS = 60.0
RENEW_EARLY_SECONDS = 10.0
# A provider that fails, or hands out what is about to expire, is not asked again for every request.
MIN_ISSUE_INTERVAL_SECONDS = 1.0


class Credential(Opaque, frozen=True):
    authorization: str = ""  # The value of the header.
    key_pair: bytes = b""  # A client certificate and its key, as PEM.
    expires_at: float | None = None  # Unix time. None: good until the server refuses it.


class CredentialProvider(Protocol):
    """Makes credentials on demand, and may be slow."""

    description: str

    async def issue(self, refused: Credential | None) -> Credential:
        """`refused` is the credential that just got a 401. Raises TokenherdError."""


class ConnectionConfig(Opaque, frozen=True):
    server: URL
    namespace: str = "default"
    in_cluster: bool = False
    ca: ReloadingFile[str] | None = None  # None: the system's trust store.
    tls_server_name: str = ""
    insecure: bool = False
    proxy: URL | None = None  # The kubeconfig's own; the environment's is looked up by the transport.
    headers: tuple[tuple[str, str], ...] = ()
    authorization: ReloadingFile[str] | None = None
    key_pair: ReloadingFile[bytes] | None = None
    provider: CredentialProvider | None = None
    context: str = ""  # Its name, if it came from a kubeconfig.

    @property
    def address(self) -> str:
        return str(self.server).rstrip("/")

    def with_token(self, token: bytes | None) -> "ConnectionConfig":
        """With no other credential. As in kubectl, a server without TLS gets none at all."""
        bearer = None if token is None else ReloadingFile("the token", parse_bearer, token)
        secure = self.server.scheme == "https"
        return replace(self, authorization=bearer if secure else None, key_pair=None, provider=None)


def parse_bearer(content: bytes) -> str:
    """The Authorization header for a token."""
    token = content.decode("utf-8-sig", errors="replace").strip()
    if not token:
        raise ValueError("is empty")
    if not (token.isascii() and token.isprintable()):
        raise ValueError("is not one line of ASCII text")
    return f"Bearer {token}"


class StoredCredentials:
    """Those that are in the kubeconfig, or in files that it names."""

    waiting_for = ""

    def __init__(self, config: ConnectionConfig) -> None:
        self._authorization = config.authorization
        self._key_pair = config.key_pair

    async def current(self) -> Credential:
        return Credential(
            self._authorization.current() if self._authorization else "",
            self._key_pair.current() if self._key_pair else b"",
        )

    def refused(self, credential: Credential) -> None:
        for file in (self._authorization, self._key_pair):
            if file:
                file.reread()


class IssuedCredentials:
    """Those of a plug-in or an identity provider. One run serves all the requests that wait for it."""

    def __init__(self, provider: CredentialProvider, tasks: TaskGroup) -> None:
        self._provider = provider
        self._tasks = tasks
        self._outcome: Credential | str = ""  # Or why there is none.
        self._good_until = -math.inf
        self._running: anyio.Event | None = None
        self._refused: Credential | None = None

    @property
    def waiting_for(self) -> str:
        return self._provider.description if self._running else ""

    async def current(self) -> Credential:
        if time.time() >= self._good_until:
            if self._running is None:
                # A task of its own, so that a provider slower than one request's timeout still finishes.
                self._running = anyio.Event()
                self._tasks.start_soon(self._issue, self._running)
            await self._running.wait()
        if isinstance(self._outcome, str):
            raise TokenherdError(self._outcome)
        return self._outcome

    def refused(self, credential: Credential) -> None:
        # A late 401 for an earlier credential says nothing of this one.
        if credential is self._outcome:
            self._refused = credential
            self._good_until = -math.inf

    async def _issue(self, finished: anyio.Event) -> None:
        refused, self._refused = self._refused, None
        self._outcome = f"{self._provider.description} was stopped after {ISSUE_TIMEOUT_SECONDS:g} s"
        good_until = -math.inf
        try:
            with anyio.move_on_after(ISSUE_TIMEOUT_SECONDS):
                self._outcome = credential = await self._provider.issue(refused)
                expires_at = math.inf if credential.expires_at is None else credential.expires_at
                good_until = expires_at - RENEW_EARLY_SECONDS
        except TokenherdError as error:
            self._outcome = str(error)
        finally:
            self._good_until = max(good_until, time.time() + MIN_ISSUE_INTERVAL_SECONDS)
            self._running = None
            finished.set()
