"""kubernetes_asyncio's REST client, on a session that is safe for credentials and for writes."""

import ssl
import sys
from collections.abc import Callable
from importlib.util import find_spec, module_from_spec
from typing import Any

import aiohttp
from yarl import URL


def _import_lazily(name: str) -> None:
    """The package's `__init__` runs only when a name is asked for that is not an imported submodule.

    importlib's LazyLoader would run it as soon as a submodule is imported.
    """
    if name in sys.modules or not (spec := find_spec(name)) or not (loader := spec.loader):
        return
    package = sys.modules[name] = module_from_spec(spec)

    def load(attribute: str) -> object:
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = load


# The generated models that these import would cost every command a third of a second and 40 MB.
_import_lazily("kubernetes_asyncio")
_import_lazily("kubernetes_asyncio.client")

from kubernetes_asyncio.client.rest import RESTClientObject  # noqa: E402


class RestClient(RESTClientObject):
    """The library's own session fixes its TLS settings at the start, follows redirects and resends writes."""

    def __init__(self, tls: Callable[[], ssl.SSLContext], tls_server_name: str, proxy: URL | None) -> None:
        class Request(aiohttp.ClientRequest):
            # aiohttp pools connections by context, so none made with an earlier certificate is used again.
            def __init__(self, *arguments: Any, **options: Any) -> None:
                options["ssl"] = tls()
                super().__init__(*arguments, **options)

        self.server_hostname, self.proxy, self.proxy_headers = tls_server_name, str(proxy or ""), {}
        self.pool_manager = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # So that watches never starve requests.
            cookie_jar=aiohttp.DummyCookieJar(),
            request_class=Request,
            middlewares=(_send_once,),
            read_bufsize=2**21,
        )


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        response = await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if request.method == "GET" or isinstance(error, aiohttp.ClientConnectorError):
            raise
        # aiohttp would resend a DELETE. The 404 or 409 for the second would hide that the first was applied.
        raise aiohttp.ClientConnectionError from error
    if 300 <= response.status < 400:
        response.close()
        raise Redirected(response.status)
    return response


class Redirected(Exception):
    """Following it would take the body, which may be a Secret, and the client certificate elsewhere."""

    def __init__(self, status: int) -> None:
        self.status = status
