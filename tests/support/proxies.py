"""Proxies on loopback, to put in front of a real API server."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

from tokenherd.kube.auth.tls import private_file
from tokenherd.sandbox.certificates import Authority

LOOPBACK = "127.0.0.1"


@dataclass
class Proxy:
    url: str = ""
    ca_pem: str = ""
    seen: list = field(default_factory=list)
    script: list = field(default_factory=list)
    """Reverse proxy only: each `async (request, forward) -> response` handles one of the next requests."""


@asynccontextmanager
async def connect_proxy(sandbox, *, authorization="", authority=None):
    """Leads every CONNECT to the sandbox, whatever host it names. `seen` has the request lines."""
    proxy = Proxy(ca_pem=authority.pem if authority else "")
    tunnels = []

    async def pipe(reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(65536):
                writer.write(chunk)
                await writer.drain()
        writer.close()

    async def serve(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        proxy.seen.append(head.splitlines()[0])
        if authorization and f"Proxy-Authorization: {authorization}\r\n" not in head:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        from_server, to_server = await asyncio.open_connection(LOOPBACK, URL(sandbox.server).port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        tunnels.append(asyncio.gather(pipe(reader, to_server), pipe(from_server, writer)))

    async with await asyncio.start_server(serve, LOOPBACK, 0, ssl=authority and _tls(authority)) as server:
        proxy.url = f"{'https' if authority else 'http'}://{LOOPBACK}:{server.sockets[0].getsockname()[1]}"
        yield proxy
        await asyncio.gather(*tunnels)


@asynccontextmanager
async def reverse_proxy(sandbox, *, prefix="", authority=None):
    """Ends TLS with a CA of its own and forwards what is under `prefix`. `seen` has the requests."""
    authority = authority or Authority()
    proxy = Proxy(ca_pem=authority.pem)
    upstream_tls = ssl.create_default_context(cadata=sandbox.ca_pem)

    async def handle(request):
        async def forward():
            if not request.raw_path.startswith(f"{prefix}/"):
                return web.Response(status=404, text="no such route")
            url = URL(sandbox.server + request.raw_path.removeprefix(prefix), encoded=True)
            headers = [(name, value) for name, value in request.headers.items() if name != "Host"]
            async with session.request(
                request.method, url, data=await request.read() or None, headers=headers, ssl=upstream_tls
            ) as answer:
                return web.Response(status=answer.status, body=await answer.read())

        proxy.seen.append(request)
        return await (proxy.script.pop(0)(request, forward) if proxy.script else forward())

    async with aiohttp.ClientSession() as session, https_server(handle, authority) as url:
        proxy.url = url + prefix
        yield proxy


@asynccontextmanager
async def https_server(handler, authority):
    """Yields its URL."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=_tls(authority)).start()
        yield f"https://{LOOPBACK}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def _tls(authority):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with private_file("".join(authority.issue_for_server()).encode()) as path:
        tls.load_cert_chain(path)
    return tls
