"""The webhook as a service. It needs the API server, and no NATS."""

import ssl

import anyio
import structlog
from opentelemetry.trace import Tracer

from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.client import Cluster
from tokenherd.kube.http.transport import Transport
from tokenherd.model.refs import LOCAL
from tokenherd.model.settings import Settings
from tokenherd.telemetry.health import Health
from tokenherd.telemetry.http_server import serving
from tokenherd.telemetry.metrics import api_call_counter
from tokenherd.webhook.admission import Admission
from tokenherd.webhook.endpoints import application
from tokenherd.webhook.rbac_cache import RbacCache

_GRACE_SECONDS = 2

log = structlog.get_logger(service="webhook")


async def admit(
    access: ConnectionConfig,
    address: tuple[str, int],
    tls: ssl.SSLContext,
    settings: Settings,
    health: Health,
    _: Tracer,
) -> None:
    async with Transport(access, user_agent="tokenherd-webhook") as transport:
        transport.count = api_call_counter("home")
        rbac = RbacCache(Cluster(LOCAL, transport), health)
        app = application(Admission(settings, transport, rbac))
        async with serving(app, *address, tls, grace=_GRACE_SECONDS), anyio.create_task_group() as tasks:
            tasks.start_soon(rbac.run)
            await rbac.wait_until_current()
            log.info("admitting", port=address[1])
