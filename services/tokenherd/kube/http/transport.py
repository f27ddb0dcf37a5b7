"""HTTP to one API server: credentials, deadlines, safe retries and spans."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self
from urllib.parse import urlencode

import aiohttp
import anyio
from aiohttp import ClientResponse
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from tokenherd.kube.auth.credentials import ConnectionConfig, Credential, IssuedCredentials, StoredCredentials
from tokenherd.kube.auth.proxy import proxy_from_environment
from tokenherd.kube.auth.tls import client_context
from tokenherd.kube.errors import ApiError, Unreachable, Untrusted
from tokenherd.kube.http.clock import ServerClock
from tokenherd.kube.http.rest_client import Redirected, RestClient
from tokenherd.kube.http.spans import request_span
from tokenherd.model.errors import TokenherdError
from tokenherd.model.objects import Endpoint, Json

IN_CLUSTER_SERVER = "https://kubernetes.default.svc"
MAX_LINE_BYTES = 64 * 2**20
# A watch may last minutes, but a server that hangs while it is opened should be noticed sooner.
OPEN_STREAM_SECONDS = 30.0

_JSON = "application/json"
# A host or server name that cannot be encoded, or a header that cannot be sent, is a ValueError.
_NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError)


class Transport:
    """Use it with `async with`, which makes no request."""

    def __init__(self, config: ConnectionConfig, *, user_agent: str = "tokenherd") -> None:
        self._config = config
        self._server = config.address
        self._host = config.server.host or ""
        self._proxy = config.proxy or proxy_from_environment(config.server)
        self._route = self._server + (
            f" through the proxy {_without_login(self._proxy)}" if self._proxy else ""
        )
        self._headers = [("User-Agent", user_agent), *config.headers]
        self._tls: ssl.SSLContext
        self._tls_inputs: tuple[str, bytes] | None = None
        self.clock = ServerClock()
        self.count: Callable[[int], None] = lambda _: None  # Gets each answer's status, or 0 for none.
        self.on_throttled: Callable[[], None] = lambda: None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._client = RestClient(lambda: self._tls, self._config.tls_server_name, self._proxy)
            stack.push_async_callback(self._close_connections)
            self._credentials: StoredCredentials | IssuedCredentials = StoredCredentials(self._config)
            if self._config.provider:
                tasks = await stack.enter_async_context(anyio.create_task_group())
                stack.callback(tasks.cancel_scope.cancel)
                self._credentials = IssuedCredentials(self._config.provider, tasks)
            self._resources = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        # The caller's exception is not passed on, or the task group would wrap it in an ExceptionGroup.
        await self._resources.aclose()

    def endpoint(self) -> Endpoint:
        """How others can reach this server."""
        config = self._config
        return Endpoint(
            server=IN_CLUSTER_SERVER if config.in_cluster else self._server,
            ca_pem=self._ca_pem(),
            tls_server_name=config.tls_server_name,
            insecure=config.insecure,
            proxy_url=_without_login(config.proxy) if config.proxy else "",
        )

    def as_bearer_of(self, token: str) -> "Transport":
        """A transport to the same server, with no credential but this token."""
        return Transport(replace(self._config.with_token(token.encode()), headers=()))

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: Json | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
        timeout: float = 10,
    ) -> bytes:
        """The body of a 2xx answer. `path` is already percent-encoded; `timeout` includes the retries."""
        headers = {"Accept": accept} if body is None else {"Accept": accept, "Content-Type": content_type}
        deadline = _now() + timeout
        with request_span(method, path, self._host, headers) as record_status:
            async with self._until(deadline, timeout):
                response = await self._send(method, _target(path, params), headers, body, deadline)
                record_status(response.status)
                return await _unless_closed(response.read())

    @asynccontextmanager
    async def stream(
        self, path: str, *, params: Mapping[str, str] | None = None, timeout: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The lines of a watch. One that is still open after `timeout` raises Unreachable."""
        headers = {"Accept": _JSON}
        started, open_timeout = _now(), min(timeout, OPEN_STREAM_SECONDS)
        with request_span("GET", path, self._host, headers) as record_status:
            async with self._until(started + open_timeout, open_timeout):
                response = await self._send(
                    "GET", _target(path, params), headers, None, started + open_timeout
                )
                record_status(response.status)
        lines = self._lines(response, started + timeout, timeout)
        try:
            yield lines
        finally:
            response.close()
            await lines.aclose()

    async def websocket(
        self, path: str, params: Mapping[str, str], protocol: str, *, timeout: float = 10
    ) -> aiohttp.ClientWebSocketResponse:
        """Open. The caller closes it."""
        async with self._until(_now() + timeout, timeout):
            credential = await self._credential()
            try:
                return await self._client.pool_manager.ws_connect(
                    URL(self._server + _target(path, params), encoded=True),
                    protocols=[protocol],
                    headers=self._prepare(credential, {}),
                    proxy=self._proxy,
                    server_hostname=self._config.tls_server_name or None,
                )
            except (aiohttp.WSServerHandshakeError, Redirected) as refusal:
                if refusal.status == 401:
                    self._credentials.refused(credential)
                raise ApiError.from_status(refusal.status, b"") from None

    async def _lines(
        self, response: ClientResponse, deadline: float, timeout: float
    ) -> AsyncGenerator[bytes, None]:
        unfinished = bytearray()
        while True:
            # The deadline covers only the read: it must not cancel what the caller does with a line.
            async with self._until(deadline, timeout):
                chunk = await _unless_closed(response.content.readany())
            if not chunk:
                break
            *ends, rest = chunk.split(b"\n")
            for line in ends:
                if unfinished:
                    line = bytes(unfinished) + line
                    unfinished.clear()
                if line:
                    yield line
            unfinished += rest
            if len(unfinished) > MAX_LINE_BYTES:
                raise self._unreachable(f"it sent a line of more than {MAX_LINE_BYTES >> 20} MiB")
        if unfinished:
            raise self._unreachable("the stream ended in the middle of a line")

    async def _send(
        self, method: str, target: str, headers: dict[str, str], body: Json | None, deadline: float
    ) -> ClientResponse:
        """A 2xx response, not yet read. Repeating after 401 or 429 is safe: the server did nothing."""
        refreshed = False
        while True:
            credential, sent_at = await self._credential(), time.monotonic()
            response = await self._exchange(credential, method, target, headers, body)
            self.count(response.status)
            self.clock.observe(response.headers.get("Date", ""), time.monotonic() - sent_at)
            if 200 <= response.status < 300:
                return response
            refusal = await _unless_closed(response.read())
            if response.status == 429 and _is_overloaded(response, target):
                self.on_throttled()
            if response.status == 401 and not refreshed:
                self._credentials.refused(credential)
                refreshed = True
            elif response.status == 429 and _now() + _retry_after(response) < deadline:
                await anyio.sleep(_retry_after(response))
            else:
                raise ApiError.from_status(response.status, refusal)

    async def _credential(self) -> Credential:
        try:
            return await self._credentials.current()
        except TokenherdError as error:
            raise self._unreachable(str(error)) from None

    def _ca_pem(self) -> str:
        return self._config.ca.current() if self._config.ca else ""

    def _prepare(self, credential: Credential, headers: dict[str, str]) -> CIMultiDict[str]:
        """Brings TLS up to date for the credential, and returns all the headers."""
        inputs = (self._ca_pem(), credential.key_pair)
        if inputs != self._tls_inputs:
            self._tls = client_context(inputs[0], insecure=self._config.insecure, key_pair=inputs[1])
            self._tls_inputs = inputs
        login = [("Authorization", credential.authorization)] if credential.authorization else []
        return CIMultiDict([*self._headers, *login, *headers.items()])

    async def _exchange(
        self, credential: Credential, method: str, target: str, headers: dict[str, str], body: Json | None
    ) -> ClientResponse:
        # Not the dict that the library declares, since Impersonate-Group is repeated.
        every_header: Any = self._prepare(credential, headers)
        try:
            response: ClientResponse = await self._client.request(
                method,
                URL(self._server + target, encoded=True),  # From a string, aiohttp would resolve "..".
                headers=every_header,
                body=body,
                _preload_content=False,  # Or the library logs the answer, which may hold a token.
            )
        except Redirected as redirect:
            self.count(redirect.status)
            raise ApiError.from_status(redirect.status, b"") from None
        return response

    @asynccontextmanager
    async def _until(self, deadline: float, timeout: float) -> AsyncIterator[None]:
        """Turns a missed deadline or a network failure into Unreachable."""
        limit = asyncio.timeout_at(deadline)
        try:
            async with limit:
                yield
        except _NETWORK_ERRORS as error:
            slow = self._credentials.waiting_for
            late = f"no answer {f'from {slow} ' if slow else ''}within {timeout:g} s"
            # Not chained: aiohttp's errors carry the request's headers and the proxy's password.
            failure = self._unreachable(late if limit.expired() else _why(error))
            untrusted = isinstance(error, aiohttp.ClientConnectorCertificateError)
            raise (Untrusted(*failure.args) if untrusted else failure) from None

    def _unreachable(self, why: str) -> Unreachable:
        self.count(0)
        return Unreachable(f"cannot reach the API server at {self._route}: {why}")

    async def _close_connections(self) -> None:
        with anyio.move_on_after(1, shield=True):
            await self._client.close()


async def _unless_closed(reading: Awaitable[bytes]) -> bytes:
    try:
        return await reading
    except RuntimeError:  # The connection was closed between two reads.
        raise aiohttp.ServerDisconnectedError from None


def _now() -> float:
    return asyncio.get_running_loop().time()


def _target(path: str, params: Mapping[str, str] | None) -> str:
    if not (path.isascii() and path.isprintable()) or " " in path:
        raise ValueError("the path is not percent-encoded")
    return f"{path}?{urlencode(params)}" if params else path


def _is_overloaded(response: ClientResponse, target: str) -> bool:
    """A webhook's 429 names no wait, and Events have a limit of their own. Neither is overload."""
    return "Retry-After" in response.headers and not target.partition("?")[0].endswith("/events")


def _retry_after(response: ClientResponse) -> float:
    seconds = response.headers.get("Retry-After", "")
    return max(float(seconds), 0.1) if seconds.isdecimal() else 1


def _without_login(proxy: URL) -> str:
    return str(proxy.origin())


def _why(error: Exception) -> str:
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", "unknown reason")
            return f"its certificate is not trusted: {reason}"
        case aiohttp.ClientConnectorError():
            return _why(error.os_error)
        case ssl.SSLError():
            return f"TLS failed: {error.reason}"
        case socket.gaierror():
            return f"the host name does not resolve: {error.strerror}"
        case OSError() if isinstance(error.__cause__, ssl.SSLError):
            return _why(error.__cause__)
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
        case aiohttp.ClientConnectionError(__cause__=OSError() as cause):
            return _why(cause)
        case aiohttp.ClientResponseError() | aiohttp.http.HttpProcessingError():
            return "its answer is not HTTP"
        case ValueError():
            return "a host name, tls-server-name or header in its kubeconfig is not valid"
        case _:
            return "the connection was cut"
