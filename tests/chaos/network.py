"""A network path that can be cut, in one direction or both."""

import asyncio
import re
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

from tests.support.proxies import LOOPBACK

DIRECTIONS = ("there", "back")
_PORT = re.compile(rf"(?<={re.escape(LOOPBACK)}:)\d+")


class Link:
    """As in TCP, what is sent during a cut arrives after it, even if its sender has given up by then."""

    def __init__(self, url=""):
        self.url, self._cut = url, ()

    @contextmanager
    def cut(self, directions):
        self._cut = directions
        try:
            yield
        finally:
            self._cut = ()

    async def crossing(self, direction):
        while direction in self._cut:
            await asyncio.sleep(0.02)

    @asynccontextmanager
    async def serving(self):
        """Afterwards `url` leads through the link, to each of the ports that it named."""
        servers = {
            port: await asyncio.start_server(partial(self._relay, port), LOOPBACK, 0)
            for port in _PORT.findall(self.url)
        }
        self.url = _PORT.sub(lambda port: str(servers[port[0]].sockets[0].getsockname()[1]), self.url)
        try:
            yield self
        finally:
            for server in servers.values():
                server.close()

    async def _relay(self, port, from_client, to_client):
        with suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(LOOPBACK, port)
            await asyncio.gather(
                *map(self._pipe, DIRECTIONS, (from_client, from_server), (to_server, to_client))
            )
        to_client.close()

    async def _pipe(self, direction, reader, writer):
        with suppress(OSError):
            while True:
                chunk = await reader.read(65536)
                await self.crossing(direction)
                if not chunk:
                    break
                writer.write(chunk)
                await writer.drain()
        writer.close()
