"""The webhook's two HTTP endpoints."""

import time

import anyio
import structlog
from aiohttp import web
from prometheus_client import Histogram

from tokenherd.kube.decoding import decode
from tokenherd.kube.errors import KubeError, Unreachable
from tokenherd.manifests.admission.webhook import MUTATE, VALIDATE
from tokenherd.webhook.admission import Admission
from tokenherd.webhook.review import Request, Review, annotated, verdict

MAX_BODY = 7 * 2**20  # An update holds the object twice, and the API server takes up to 3 MiB.
READ_SECONDS = 10
_LARGE_BODY = 64 * 2**10

_ANSWERS = Histogram(
    "tokenherd_admission_duration_seconds",
    "How long the webhook took to answer.",
    ["result"],
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10),
)

log = structlog.get_logger(service="webhook")


def application(admission: Admission) -> web.Application:
    large_ones = anyio.CapacityLimiter(1)

    async def answer(http: web.Request) -> web.Response:
        began, result = time.perf_counter(), "failed"
        try:
            result, body = await _STEPS[http.match_info["step"]](admission, await _read(http, large_ones))
        finally:
            _ANSWERS.labels(result).observe(time.perf_counter() - began)
        return web.Response(body=body, content_type="application/json")

    app = web.Application(client_max_size=MAX_BODY, handler_args={"auto_decompress": False})
    # Under any prefix, since a proxy in front may keep its own.
    app.add_routes([web.post(f"/{{prefix:(?:.*/)?}}{{step:{'|'.join(_STEPS)}}}", answer)])
    return app


async def _read(http: web.Request, large_ones: anyio.CapacityLimiter) -> Request:
    if (http.content_length or 0) > MAX_BODY:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY, http.content_length or 0)
    try:
        with anyio.fail_after(READ_SECONDS):
            if len(body := await http.read()) < _LARGE_BODY:
                return decode(body, Review).request
            # One with deep managedFields can take a second, which other tenants must not wait for.
            return (await anyio.to_thread.run_sync(decode, body, Review, limiter=large_ones)).request
    except (TimeoutError, ConnectionError):
        raise web.HTTPRequestTimeout from None
    except Unreachable:
        raise web.HTTPBadRequest(text="the body is no AdmissionReview of a create or an update\n") from None


async def _validate(admission: Admission, request: Request) -> tuple[str, bytes]:
    if refusal := await admission.refusal_of(request):
        log.info("refused", owner=request.owner.short, user=request.user_info.username, why=refusal[:500])
    return "refused" if refusal else "allowed", verdict(request, refusal)


async def _mutate(admission: Admission, request: Request) -> tuple[str, bytes]:
    try:
        return "recorded", annotated(request, await admission.annotations_for(request))
    except (KubeError, TimeoutError) as error:
        log.warning("could not record an author", owner=request.owner.short, why=str(error))
        raise web.HTTPServiceUnavailable from None


_STEPS = {VALIDATE: _validate, MUTATE: _mutate}
