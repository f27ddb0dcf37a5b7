"""Runs the services as a process: its event loop, telemetry, signals and shutdown."""

import asyncio
import gc
import resource
import signal
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NoReturn

import anyio
import structlog
import uvloop
from msgspec.structs import replace
from opentelemetry.trace import Tracer

from tokenherd.bus.connection import servers_in
from tokenherd.embedded_nats.private import default_nats_url, private_nats
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.client import Cluster
from tokenherd.kube.clusters.manager import ClusterManager
from tokenherd.kube.http.transport import Transport
from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL
from tokenherd.model.settings import Settings
from tokenherd.runtime import Runtime
from tokenherd.telemetry.health import Health
from tokenherd.telemetry.logs import set_up_logs
from tokenherd.telemetry.metrics import api_call_counter
from tokenherd.telemetry.traces import tracing

_NATS_CHECK_SECONDS = 0.2

log = structlog.get_logger()


def run_services(services: Sequence[str], settings: Settings) -> None:
    set_up_logs(settings.log_level)
    access = load_config(settings.kubeconfig, settings.context)
    if access.in_cluster and not settings.namespace:
        settings = replace(settings, namespace=access.namespace)
    for path in settings.clusters.values():
        load_config(path)  # Only at the start is a bad file fatal. Later it may be mid-rewrite.
    _allow_many_connections()
    nats_exits = SimpleQueue[TokenherdError]()
    with ExitStack() as stack:
        tracers = stack.enter_context(tracing(*(f"tokenherd-{service}" for service in services)))
        if settings.nats_url:
            servers_in(settings.nats_url)
        elif len(services) > 1:
            url = stack.enter_context(private_nats(settings.name, nats_exits.put))
            settings = replace(settings, nats_url=url)
        else:
            settings = replace(settings, nats_url=default_nats_url(settings.name))
        by_service = dict(zip(services, tracers, strict=True))
        _run(partial(_serve, by_service, settings, access, nats_exits), settings)
    log.info("stopped")


def run_optional(
    service: str, settings: Settings, main: Callable[[Settings, Health, Tracer], Awaitable[object]]
) -> None:
    """Runs `main` until it returns or a signal comes, with logs, traces, probes and metrics."""
    set_up_logs(settings.log_level)
    if settings.nats_url:
        servers_in(settings.nats_url)
    else:
        settings = replace(settings, nats_url=default_nats_url(settings.name))
    with tracing(f"tokenherd-{service}") as (tracer,):
        log.info("starting", service=service, name=settings.name)
        _run(lambda health: main(settings, health, tracer), settings)
    log.info("stopped")


def _run(main: Callable[[Health], Awaitable[object]], settings: Settings) -> None:
    anyio.run(_until_signal, main, settings, backend_options={"loop_factory": new_event_loop})
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, signal.SIG_IGN)


async def _until_signal(main: Callable[[Health], Awaitable[object]], settings: Settings) -> None:
    async def stop_at_signal() -> None:
        await anext(signals)
        if health.before_stop:
            tasks.start_soon(stop_at_signal)  # A second one does not wait.
            prepare, health.before_stop = health.before_stop, None
            await prepare()
        tasks.cancel_scope.cancel()

    health = Health()
    async with AsyncExitStack() as stack:
        signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM))
        if settings.listen:
            from tokenherd.telemetry.endpoints import listening

            await stack.enter_async_context(listening(*settings.listen, health))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stop_at_signal)
            await main(health)
            tasks.cancel_scope.cancel()


async def _serve(
    tracers: dict[str, Tracer],
    settings: Settings,
    access: ConnectionConfig,
    nats_exits: SimpleQueue[TokenherdError],
    health: Health,
) -> None:
    async with AsyncExitStack() as stack:
        runtimes = {}
        for service, tracer in tracers.items():
            transport = await stack.enter_async_context(Transport(access, user_agent=f"tokenherd-{service}"))
            transport.count = api_call_counter("home")
            clusters = ClusterManager(Cluster(LOCAL, transport), settings, f"tokenherd-{service}")
            runtimes[service] = Runtime(settings, clusters, health, tracer)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_raise_if_nats_exits, nats_exits)
            for service, runtime in runtimes.items():
                log.info("starting", service=service, name=settings.name, server=str(access.server))
                tasks.start_soon(_with_other_clusters, _entry_point(service), runtime)
            # What is loaded by now is never freed, so the garbage collector can skip it.
            gc.freeze()
            # Reconciles that overlap keep thousands of objects alive, which each collection would visit.
            gc.set_threshold(50_000)


async def _with_other_clusters(service: Callable[[Runtime], Awaitable[None]], runtime: Runtime) -> None:
    """Their connections are closed only after the service, which finishes its work in hand as it stops."""
    connections = anyio.CancelScope(shield=True)

    async def keep_open() -> None:
        with connections:
            await runtime.clusters.run()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_open)
        try:
            await service(runtime)
        finally:
            connections.cancel()


def _entry_point(service: str) -> Callable[[Runtime], Coroutine[None, None, None]]:
    """Neither service loads the other's code."""
    if service == "watcher":
        from tokenherd.watcher.service import watch

        return watch
    from tokenherd.reconciler.service import reconcile

    return reconcile


def _allow_many_connections() -> None:
    """Each watch is a connection, and the usual limit of 1024 files would end at 170 clusters."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


async def _raise_if_nats_exits(nats_exits: SimpleQueue[TokenherdError]) -> NoReturn:
    while nats_exits.empty():
        await anyio.sleep(_NATS_CHECK_SECONDS)
    raise nats_exits.get()


def new_event_loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    loop.set_exception_handler(_log_loop_error)
    return loop


def _log_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not _is_write_to_closed_socket(context):
        loop.default_exception_handler(context)


def _is_write_to_closed_socket(context: dict[str, Any]) -> bool:
    """Such an error is harmless: the connection's user has closed it, or gets an error of its own.

    uvloop's TLS causes one when a connect is cancelled, and nats-py when it finds its connection reset.
    """
    error = context.get("exception")
    is_closed = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    if isinstance(task := context.get("future"), asyncio.Task):
        is_nats = getattr(task.get_coro(), "__qualname__", "").startswith("Client.")
        return is_nats and (is_closed or isinstance(error, OSError))
    return is_closed and context["message"] == "Fatal error on SSL protocol"
