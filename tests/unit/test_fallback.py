"""Which answer counts when tokenherd has two credentials for a cluster."""

from contextlib import asynccontextmanager

import pytest
from yarl import URL

from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.fallback import WithFallback
from tokenherd.kube.http.transport import Transport


@pytest.mark.anyio
@pytest.mark.parametrize("watching", [False, True])
@pytest.mark.parametrize(
    ("own", "spare", "outcome"),
    [(200, 500, 200), (401, 200, 200), (403, 200, 200), (404, 200, 404), (401, 403, 403), (403, 401, 403)],
)
async def test_an_expired_spare_never_hides_the_first_refusal(monkeypatch, watching, own, spare, outcome):
    async def request(transport, *_, **__):
        status = own if isinstance(transport, WithFallback) else spare
        if status != 200:
            raise ApiError(status, "", "")
        return status

    @asynccontextmanager
    async def stream(transport, *_, **__):
        yield await request(transport)

    monkeypatch.setattr(Transport, "request", request)
    monkeypatch.setattr(Transport, "stream", stream)
    access = ConnectionConfig(URL("https://127.0.0.1"))
    both = WithFallback(access, Transport(access), user_agent="test")

    try:
        if watching:
            async with both.stream("/", timeout=1) as opened:
                answer = opened
        else:
            answer = await both.request("GET", "/")
    except ApiError as error:
        answer = error.status

    assert answer == outcome
