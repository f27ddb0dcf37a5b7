"""HTTP to one API server: credentials, deadlines, safe retries and spans."""

import os
import socket
import ssl
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from typing import TYPE_CHECKING, Self
from urllib.parse import urlencode

import aiohttp
import anyio
from yarl import URL

from tokenherd.kube.access import Access, Credential
from tokenherd.kube.credentials import IssuedCredentials, StoredCredentials
from tokenherd.kube.errors import ApiError, Unreachable
from tokenherd.kube.proxy import proxy_from_environment
from tokenherd.kube.tls import client_context
from tokenherd.model.endpoint import Endpoint
from tokenherd.model.errors import TokenherdError

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

IN_CLUSTER_SERVER = "https://kubernetes.default.svc"
MAX_LINE_BYTES = 64 * 2**20
# A watch may last minutes, but a server that hangs while it is opened should be noticed sooner.
OPEN_STREAM_SECONDS = 30.0

_JSON = "application/json"
_READ_BUFFER_BYTES = 2**21
_EXPECTED_STATUSES = (404, 409)  # "Not there" and "already there" are answers that callers plan on.
_NO_TIMEOUT = aiohttp.ClientTimeout()  # One deadline of ours covers all attempts.
# A host or server name that cannot be encoded, or a header that cannot be sent, is a ValueError.
_NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError)

_tracer: "Tracer | None" = None  # Made for the first span.


class Transport:
    """Use it with `async with`, which makes no request."""

    def __init__(self, access: Access, *, user_agent: str = "tokenherd") -> None:
        self._access = access
        self._server = str(access.server).rstrip("/")
        self._host = access.server.host or ""
        self._proxy = access.proxy or proxy_from_environment(access.server)
        self._route = self._server + (f" through the proxy {_public(self._proxy)}" if self._proxy else "")
        self._headers = [("User-Agent", user_agent), *access.headers]
        self._tls_inputs: tuple[str, bytes] | None = None
        self.count: Callable[[int], None] = lambda _: None  # Gets each answer's status, or 0 for none.
        self.on_throttled: Callable[[], None] = lambda: None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            # No limit on connections, so that watches never starve requests.
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0), read_bufsize=_READ_BUFFER_BYTES
            )
            stack.push_async_callback(self._close_session)
            self._credentials: StoredCredentials | IssuedCredentials = StoredCredentials(self._access)
            if self._access.issuer:
                tasks = await stack.enter_async_context(anyio.create_task_group())
                stack.callback(tasks.cancel_scope.cancel)
                self._credentials = IssuedCredentials(self._access.issuer, tasks)
            self._resources = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        # The caller's exception is not passed on, or the task group would wrap it in an ExceptionGroup.
        await self._resources.aclose()

    def endpoint(self) -> Endpoint:
        """How others can reach this server."""
        access = self._access
        return Endpoint(
            server=IN_CLUSTER_SERVER if access.in_cluster else self._server,
            ca_pem=self._ca_pem(),
            tls_server_name=access.tls_server_name,
            insecure=access.insecure,
            proxy_url=_public(access.proxy) if access.proxy else "",
        )

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: bytes | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
        timeout: float = 10,
    ) -> bytes:
        """The body of a 2xx answer. `path` is already percent-encoded; `timeout` includes the retries."""
        headers = {"Accept": accept} if body is None else {"Accept": accept, "Content-Type": content_type}
        deadline = anyio.current_time() + timeout
        with self._span(method, path, headers) as span, self._until(deadline, timeout):
            async with await self._send(method, self._url(path, params), headers, body, deadline) as response:
                if span:
                    span.set_attribute("http.response.status_code", response.status)
                return await response.read()

    @asynccontextmanager
    async def stream(
        self, path: str, *, params: Mapping[str, str] | None = None, timeout: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The lines of a watch. One that is still open after `timeout` raises Unreachable."""
        headers = {"Accept": _JSON}
        started, patience = anyio.current_time(), min(timeout, OPEN_STREAM_SECONDS)
        with self._span("GET", path, headers) as span, self._until(started + patience, patience):
            response = await self._send("GET", self._url(path, params), headers, None, started + patience)
            if span:
                span.set_attribute("http.response.status_code", response.status)
        lines = self._lines(response, started + timeout, timeout)
        try:
            yield lines
        finally:
            response.close()
            await lines.aclose()

    async def _lines(
        self, response: aiohttp.ClientResponse, deadline: float, timeout: float
    ) -> AsyncGenerator[bytes, None]:
        unfinished = bytearray()
        while True:
            # The deadline covers only the read: it must not cancel what the caller does with a line.
            with self._until(deadline, timeout):
                chunk = await response.content.readany()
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
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, deadline: float
    ) -> aiohttp.ClientResponse:
        """A 2xx response, not yet read. Repeating after 401 or 429 is safe: the server did nothing."""
        refreshed = False
        while True:
            credential = await self._credential()
            sent = [*self._headers, *headers.items()]
            if credential.authorization:
                sent.append(("Authorization", credential.authorization))
            response = await self._session.request(
                method,
                url,
                data=body,
                headers=sent,
                ssl=self._tls_context(credential),
                server_hostname=self._access.tls_server_name or None,
                proxy=self._proxy,
                timeout=_NO_TIMEOUT,
                allow_redirects=False,
                middlewares=(_never_repeat,) if method in ("PUT", "DELETE") else None,
            )
            self.count(response.status)
            if 200 <= response.status < 300:
                return response
            async with response:
                refusal = await response.read()
            if response.status == 429:
                self.on_throttled()
            if response.status == 401 and not refreshed:
                self._credentials.refused(credential)
                refreshed = True
            elif response.status == 429 and anyio.current_time() + _retry_after(response) < deadline:
                await anyio.sleep(_retry_after(response))
            else:
                raise ApiError.from_status(response.status, refusal)

    async def _credential(self) -> Credential:
        try:
            return await self._credentials.current()
        except TokenherdError as error:
            raise self._unreachable(str(error)) from None

    def _url(self, path: str, params: Mapping[str, str] | None) -> URL:
        return URL(
            f"{self._server}{path}?{urlencode(params)}" if params else self._server + path, encoded=True
        )

    def _ca_pem(self) -> str:
        return self._access.ca.current() if self._access.ca else ""

    def _tls_context(self, credential: Credential) -> ssl.SSLContext:
        # aiohttp pools connections by context, so none made with an earlier certificate is used again.
        inputs = (self._ca_pem(), credential.key_pair)
        if inputs != self._tls_inputs:
            self._tls = client_context(inputs[0], insecure=self._access.insecure, key_pair=inputs[1])
            self._tls_inputs = inputs
        return self._tls

    @contextmanager
    def _until(self, deadline: float, timeout: float) -> Iterator[None]:
        """Turns a missed deadline or a network failure into Unreachable."""
        try:
            with anyio.CancelScope(deadline=deadline):
                yield
                return
        except _NETWORK_ERRORS as error:
            # Not chained: aiohttp's errors carry the request's headers and the proxy's password.
            raise self._unreachable(_why(error)) from None
        slow = self._credentials.waiting_for
        raise self._unreachable(f"no answer {f'from {slow} ' if slow else ''}within {timeout:g} s")

    def _unreachable(self, why: str) -> Unreachable:
        self.count(0)
        return Unreachable(f"cannot reach the API server at {self._route}: {why}")

    def _span(self, method: str, path: str, headers: dict[str, str]) -> AbstractContextManager["Span | None"]:
        global _tracer
        # A process that never imported OpenTelemetry is in no trace, and should not pay for the import.
        if "opentelemetry.trace" not in sys.modules:
            return nullcontext()
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        if not trace.get_current_span().get_span_context().is_valid:
            return nullcontext()
        _tracer = _tracer or trace.get_tracer("tokenherd")
        attributes = {"http.request.method": method, "url.path": path, "server.address": self._host}
        span = _tracer.start_span(method, kind=trace.SpanKind.CLIENT, attributes=attributes)
        TraceContextTextMapPropagator().inject(headers, trace.set_span_in_context(span))
        return _ending(span)

    async def _close_session(self) -> None:
        with anyio.move_on_after(1, shield=True):
            await self._session.close()


async def _never_repeat(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """After these errors aiohttp sends a GET, PUT or DELETE again. A write may have been applied by then."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise aiohttp.ClientConnectionError from None


@contextmanager
def _ending(span: "Span") -> Iterator["Span"]:
    """Records how a request failed, but never an error's text."""
    from opentelemetry.trace import StatusCode

    try:
        yield span
    except ApiError as error:
        span.set_attribute("http.response.status_code", error.status)
        if error.status not in _EXPECTED_STATUSES:
            span.set_attribute("error.type", str(error.status))
            span.set_status(StatusCode.ERROR)
        raise
    except Unreachable:
        span.set_attribute("error.type", "Unreachable")
        span.set_status(StatusCode.ERROR)
        raise
    finally:
        span.end()


def _retry_after(response: aiohttp.ClientResponse) -> float:
    seconds = response.headers.get("Retry-After", "")
    return max(float(seconds), 0.1) if seconds.isdecimal() else 1


def _public(proxy: URL) -> str:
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
        case aiohttp.ClientResponseError():
            return "its answer is not HTTP"
        case ValueError():
            return "a host name, tls-server-name or header in its kubeconfig is not valid"
        case _:
            return "the connection was cut"
