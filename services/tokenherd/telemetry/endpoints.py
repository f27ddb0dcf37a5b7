"""/healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import prometheus_client
from aiohttp import web

from tokenherd.model.errors import TokenherdError
from tokenherd.telemetry.health import Health
from tokenherd.telemetry.heartbeat import stuck_loops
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
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise TokenherdError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        with at_each_scrape(health.metrics):
            yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


def _probe_response(problems: list[str]) -> web.Response:
    return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")
