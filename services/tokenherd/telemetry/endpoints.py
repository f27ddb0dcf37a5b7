"""/healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import prometheus_client
from aiohttp import web

from tokenherd.telemetry.health import Health
from tokenherd.telemetry.heartbeat import stuck_loops
from tokenherd.telemetry.http_server import serving
from tokenherd.telemetry.metrics import at_each_scrape


@asynccontextmanager
async def listening(host: str, port: int, health: Health) -> AsyncIterator[None]:
    async def alive(_: web.Request) -> web.Response:
        return _probe_response(stuck_loops())

    async def ready(_: web.Request) -> web.Response:
        return _probe_response(health.missing())

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
    async with serving(app, host, port):
        with at_each_scrape(health.metrics):
            yield


def _probe_response(problems: list[str]) -> web.Response:
    return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")
