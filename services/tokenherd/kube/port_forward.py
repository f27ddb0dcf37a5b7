"""A port on loopback that leads to a pod's port through the API server, as `kubectl port-forward` gives.

Each connection has a WebSocket of its own. The first byte of a message names its channel: 0 is data, and 1 is
errors. The kubelet opens each channel with the port's number, in two bytes.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import aiohttp
import anyio
from anyio.abc import SocketAttribute, SocketStream

from tokenherd.concurrency import task_group
from tokenherd.kube.errors import KubeError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport

_PROTOCOL = "v4.channel.k8s.io"
_DATA = b"\x00"
_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, aiohttp.ClientError, OSError)


@asynccontextmanager
async def port_forward(
    transport: Transport, namespace: str, pods: Sequence[str], port: int
) -> AsyncIterator[int]:
    """Yields the local port. Each connection goes to the first pod that can be reached then."""

    async def dial() -> aiohttp.ClientWebSocketResponse:
        errors = []
        for pod in pods:
            path = api.member(api.collection("v1", "pods", namespace), pod)
            try:
                return await transport.websocket(f"{path}/portforward", {"ports": str(port)}, _PROTOCOL)
            except KubeError as error:
                errors.append(error)
        raise errors[0]

    async def serve(client: SocketStream) -> None:
        with suppress(KubeError, *_CLOSED):
            async with client, await dial() as pod, task_group() as directions:
                directions.start_soon(_to_pod, client, pod, directions.cancel_scope)
                await _from_pod(pod, client)
                directions.cancel_scope.cancel()

    await (await dial()).close()  # Later, a failure can only be told by hanging up.
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, task_group() as tasks:
        tasks.start_soon(listener.serve, serve)
        yield listener.extra(SocketAttribute.local_port)
        tasks.cancel_scope.cancel()


async def _to_pod(
    client: SocketStream, pod: aiohttp.ClientWebSocketResponse, both: anyio.CancelScope
) -> None:
    async for chunk in client:
        await pod.send_bytes(_DATA + chunk)
    both.cancel()


async def _from_pod(pod: aiohttp.ClientWebSocketResponse, client: SocketStream) -> None:
    opened = set()
    async for message in pod:
        if message.type is not aiohttp.WSMsgType.BINARY:
            return
        channel, data = message.data[:1], message.data[1:]
        if channel not in opened:
            opened.add(channel)
            data = data[2:]
        if data and channel != _DATA:
            return
        if data:
            await client.send(data)
