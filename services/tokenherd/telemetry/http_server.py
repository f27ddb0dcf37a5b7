"""Serving an aiohttp application for as long as a block runs."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from tokenherd.model.errors import TokenherdError


@asynccontextmanager
async def serving(
    app: web.Application, host: str, port: int, tls: ssl.SSLContext | None = None, *, grace: float = 0.2
) -> AsyncIterator[None]:
    """At the end, requests that are under way get `grace` seconds to finish."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=grace)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
        except OSError as error:
            raise TokenherdError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
