"""Stands in for a kubelet's port forwarding, behind the real API server. It speaks v4.channel.k8s.io."""

import asyncio
import struct
from contextlib import asynccontextmanager, contextmanager, suppress

from aiohttp import web
from anyio.from_thread import start_blocking_portal

from tests.support.proxies import https_server
from tokenherd.sandbox.certificates import Authority


@contextmanager
def node(kube, name, ports):
    """A Node whose pods listen on loopback. `ports` maps (namespace, pod, port) to where."""

    async def forward(request):
        _, _, namespace, pod = request.path.split("/")
        port = int(request.query["port"])
        client = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await client.prepare(request)
        for channel in (0, 1):
            await client.send_bytes(struct.pack("<BH", channel, port))
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", ports[namespace, pod, port])
        except OSError:
            await client.send_bytes(b"\x01error forwarding port")
            return client

        async def answer():
            with suppress(OSError):
                while data := await reader.read(4096):
                    await client.send_bytes(b"\x00" + data)
            await client.close()

        answering = asyncio.create_task(answer())
        async for message in client:
            assert message.data[0] == 0
            writer.write(message.data[1:])
        answering.cancel()
        writer.close()
        return client

    @asynccontextmanager
    async def serving():
        async with https_server(forward, Authority()) as url:
            yield int(str(url).rstrip("/").rpartition(":")[2])

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(serving()) as port:
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        kube.call("POST", "/api/v1/nodes", json={"metadata": {"name": name}, "status": status})
        yield
        kube.call("DELETE", f"/api/v1/nodes/{name}")
