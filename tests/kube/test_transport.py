"""Requests and watches against the real API server, with a proxy in between where the network must fail."""

import asyncio
import base64
import json
import subprocess
import sys
import traceback
import uuid
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import pytest
import yaml
from aiohttp import web
from kubernetes_asyncio.client.rest import RESTClientObject
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from yarl import URL

from tests.support.proxies import reverse_proxy
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.errors import ApiError, Unreachable
from tokenherd.kube.http import spans as spans_module
from tokenherd.kube.http import transport as transport_module
from tokenherd.kube.http.transport import Transport
from tokenherd.sandbox import ReservedPort

pytestmark = pytest.mark.anyio

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.fixture
def name():
    return f"transport-{uuid.uuid4().hex[:8]}"


@pytest.fixture
async def direct(sandbox):
    async with Transport(load_config(str(sandbox.kubeconfig))) as transport:
        yield transport


@pytest.fixture
def transport_to(sandbox, tmp_path):
    def make(server, ca_pem):
        config = yaml.safe_load(sandbox.kubeconfig.read_text())
        ca = base64.b64encode(ca_pem.encode()).decode()
        config["clusters"][0]["cluster"] = {"server": server, "certificate-authority-data": ca}
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        return Transport(load_config(str(tmp_path / "config")), user_agent="tokenherd-test")

    return make


@pytest.fixture
async def proxy(sandbox):
    async with reverse_proxy(sandbox, prefix="/k8s/clusters/c-1") as running:
        yield running


@pytest.fixture
async def proxied(proxy, transport_to):
    async with transport_to(proxy.url + "/", proxy.ca_pem) as transport:
        yield transport


def config_map(name, **data):
    return {"metadata": {"name": name}, "data": data}


def watching(name):
    return {"watch": "1", "resourceVersion": "0", "fieldSelector": f"metadata.name={name}"}


def answer(status, **more):
    async def step(request, forward):
        return web.Response(status=status, **more)

    return step


async def cut_after_forwarding(request, forward):
    response = await forward()
    request.transport.abort()
    return response


async def hang(request, forward):
    await anyio.sleep_forever()


@asynccontextmanager
async def refusal(status):
    with pytest.raises(ApiError) as caught:
        yield caught
    assert caught.value.status == status


def test_importing_the_errors_loads_no_client_library():
    check = "import sys, tokenherd.kube.errors; assert not {'kubernetes_asyncio', 'aiohttp'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", check], check=True)


async def test_a_missing_object_differs_from_a_path_that_is_not_served(direct, name):
    async with refusal(404) as missing:
        await direct.request("GET", f"{CONFIG_MAPS}/{name}")
    async with refusal(404) as not_served:
        await direct.request("GET", f"/apis/nothing.example/v1/things/{name}")

    error = missing.value
    assert error.reason == "NotFound"
    assert (error.details_kind, error.details_name) == ("configmaps", name)
    assert str(error) == f'configmaps "{name}" not found (404 NotFound)'
    assert (not_served.value.reason, not_served.value.details_name) == ("", "")


async def test_an_invalid_object_gives_its_causes(direct):
    async with refusal(422) as invalid:
        await direct.request("POST", CONFIG_MAPS, body=config_map("NOT A NAME"))
    assert invalid.value.causes == ("FieldValueInvalid",)


async def test_a_refused_patch_does_not_quote_the_secret(direct, name):
    secrets, data = "/api/v1/namespaces/default/secrets", base64.b64encode(b"hunter2hunter2").decode()
    await direct.request("POST", secrets, body=config_map(name, token=data))
    async with refusal(422) as invalid:
        await direct.request(
            "PATCH", f"{secrets}/{name}", body={"type": 1}, content_type="application/merge-patch+json"
        )
    assert "cannot unmarshal" in str(invalid.value)
    assert data not in f"{invalid.value} {invalid.value!r}"


async def test_the_path_goes_out_unchanged_under_the_servers_prefix(proxy, proxied):
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/system%3Abasic-user"
    assert proxy.seen == []

    role = json.loads(await proxied.request("GET", path, params={"x": "a b&c"}))

    assert role["metadata"]["name"] == "system:basic-user"
    assert proxy.seen[0].raw_path == f"/k8s/clusters/c-1{path}?x=a+b%26c"
    assert proxy.seen[0].headers["User-Agent"] == "tokenherd-test"
    assert proxied.endpoint().server == proxy.url


@pytest.mark.parametrize(
    "options", [{"path": "/version HTTP/1.1\r\nA: b"}, {"path": "/version", "accept": "a\r\nA: b"}]
)
async def test_a_line_break_in_a_path_or_a_header_is_never_sent(proxy, proxied, options):
    with pytest.raises(Unreachable, match="is not valid"):
        await proxied.request("GET", **options)
    assert not proxy.seen


async def test_a_plain_server_behind_a_proxy_is_asked_by_its_whole_url():
    heads = []

    async def serve(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nfine")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        way = URL(f"http://me:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        async with Transport(ConnectionConfig(URL("http://k8s.invalid/prefix"), proxy=way)) as transport:
            assert [await transport.request("GET", "/version") for _ in range(2)] == [b"fine"] * 2

    for head in heads:
        assert head.startswith("GET http://k8s.invalid/prefix/version HTTP/1.1\r\n")
        assert "\r\nProxy-Authorization: Basic bWU6cHc=\r\n" in head and "\r\nHost: k8s.invalid\r\n" in head


async def test_a_throttled_write_is_repeated_after_the_time_asked_for(proxy, proxied, name):
    proxy.script = [answer(429, headers={"Retry-After": "1"})]
    started = anyio.current_time()
    await proxied.request("POST", CONFIG_MAPS, body=config_map(name))
    assert anyio.current_time() - started >= 1
    assert len(proxy.seen) == 2


async def test_a_wait_longer_than_the_timeout_is_not_begun(proxy, proxied):
    proxy.script = [answer(429, headers={"Retry-After": "60"})]
    async with refusal(429):
        await proxied.request("GET", "/version")


async def test_a_401_is_tried_once_more_and_the_proxys_page_is_not_quoted(proxy, proxied, sandbox):
    proxy.script = [answer(401, text=f"bad token {sandbox.admin_token}")] * 3
    async with refusal(401) as refused:
        await proxied.request("GET", "/version")
    assert len(proxy.seen) == 2
    assert sandbox.admin_token not in repr(refused.value)


@pytest.mark.parametrize(("method", "status"), [("GET", 302), ("GET", 307), ("POST", 303), ("POST", 308)])
async def test_a_redirect_is_not_followed(proxy, proxied, method, status):
    proxy.script = [answer(status, headers={"Location": f"{proxy.url}/version"})]
    async with refusal(status):
        await proxied.request(method, "/version")
    assert len(proxy.seen) == 1


async def test_requests_and_watches_go_through_the_library_which_logs_no_body(
    direct, name, monkeypatch, caplog
):
    methods, request = [], RESTClientObject.request
    monkeypatch.setattr(
        RESTClientObject,
        "request",
        lambda *given, **more: methods.append(given[1]) or request(*given, **more),
    )
    caplog.set_level("DEBUG")

    assert b"hunter2" in await direct.request("POST", CONFIG_MAPS, body=config_map(name, key="hunter2"))
    async with direct.stream(CONFIG_MAPS, params=watching(name), timeout=20) as lines:
        assert b"hunter2" in await anext(lines)

    assert methods == ["POST", "GET"]
    assert "hunter2" not in caplog.text


def test_the_librarys_models_are_imported_only_on_demand():
    check = """
import sys, tokenherd.kube.http.transport
assert "kubernetes_asyncio.client.models" not in sys.modules
import kubernetes_asyncio
from kubernetes_asyncio.client import V1Secret
assert kubernetes_asyncio.client.V1Secret is V1Secret and kubernetes_asyncio.config.load_kube_config
"""
    subprocess.run([sys.executable, "-c", check], check=True)


async def test_dots_in_a_path_are_not_resolved(proxy, proxied):
    proxy.script = [answer(200)]
    await proxied.request("GET", f"{CONFIG_MAPS}/..")
    assert proxy.seen[0].raw_path.endswith("/configmaps/..")


async def test_a_get_is_repeated_once_on_a_cut_connection(proxy, proxied):
    await proxied.request("GET", "/version")
    proxy.script = [cut_after_forwarding]
    assert b"gitVersion" in await proxied.request("GET", "/version")

    proxy.script = [cut_after_forwarding] * 2
    with pytest.raises(Unreachable):
        await proxied.request("GET", "/version")


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_a_write_is_never_repeated_on_a_cut_connection(proxy, proxied, name, method):
    await proxied.request("GET", "/version")
    proxy.script = [cut_after_forwarding]
    with pytest.raises(Unreachable, match="the connection was cut"):
        await proxied.request(method, f"{CONFIG_MAPS}/{name}", body={})
    assert [request.method for request in proxy.seen] == ["GET", method]


async def test_a_silent_server_costs_the_timeout(proxy, proxied, monkeypatch):
    monkeypatch.setattr(transport_module, "OPEN_STREAM_SECONDS", 0.3)
    proxy.script = [hang, hang]
    with pytest.raises(Unreachable, match=f"{proxy.url}: no answer within 0.2 s"):
        await proxied.request("GET", "/version", timeout=0.2)
    with pytest.raises(Unreachable, match=r"no answer within 0\.3 s"):
        async with proxied.stream(CONFIG_MAPS, timeout=300):
            pass


async def test_a_refused_connection_names_the_server(transport_to, sandbox):
    with ReservedPort() as port, pytest.raises(Unreachable, match=f":{port}: connection refused") as caught:
        async with transport_to(f"https://127.0.0.1:{port}", sandbox.ca_pem) as transport:
            await transport.request("DELETE", "/version")
    assert "aiohttp" not in "".join(traceback.format_exception(caught.value))


async def test_a_watch_yields_whole_lines_of_several_megabytes(direct, name):
    value = "<" * 900_000  # The server writes each as six bytes.
    async with direct.stream(CONFIG_MAPS, params=watching(name), timeout=20) as lines:
        await direct.request("POST", CONFIG_MAPS, body=config_map(name, big=value))
        added = await anext(lines)
        await direct.request("DELETE", f"{CONFIG_MAPS}/{name}")
        deleted = await anext(lines)
    assert len(added) > 5_000_000
    assert json.loads(added)["object"]["data"] == {"big": value}
    assert json.loads(deleted)["type"] == "DELETED"


async def test_a_watch_ends_quietly_only_when_the_server_ends_it(direct, name):
    async with direct.stream(
        CONFIG_MAPS, params=watching(name) | {"timeoutSeconds": "1"}, timeout=9
    ) as lines:
        assert [line async for line in lines] == []
    with pytest.raises(Unreachable, match="no answer within"):
        async with direct.stream(CONFIG_MAPS, params=watching(name), timeout=0.3) as lines:
            await anext(lines)
    async with refusal(400), direct.stream(CONFIG_MAPS, params={"fieldSelector": "no=such"}, timeout=9):
        pass


@pytest.mark.parametrize("abort", [True, False])
async def test_a_watch_that_is_cut_yields_no_partial_line(proxy, proxied, abort):
    first_line_read = anyio.Event()

    async def cut_short(request, forward):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"whole\npart")
        await first_line_read.wait()
        if abort:
            request.transport.abort()
        return response

    proxy.script = [cut_short]
    async with proxied.stream(CONFIG_MAPS, timeout=9) as lines:
        assert await anext(lines) == b"whole"
        first_line_read.set()
        with pytest.raises(Unreachable, match="was cut" if abort else "middle of a line"):
            await anext(lines)


async def test_a_watch_whose_transport_has_closed_is_cut(sandbox, name):
    async with AsyncExitStack() as watching_on:
        async with Transport(load_config(str(sandbox.kubeconfig))) as transport:
            lines = await watching_on.enter_async_context(
                transport.stream(CONFIG_MAPS, params=watching(name), timeout=30)
            )
        with pytest.raises(Unreachable, match="the connection was cut"):
            await anext(lines)


@pytest.mark.parametrize(
    ("path", "headers", "slowed"),
    [
        ("/version", {"Retry-After": "60"}, 1),
        ("/version", {}, 0),
        ("/api/v1/events", {"Retry-After": "60"}, 0),
    ],
)
async def test_only_a_429_about_the_whole_server_slows_other_work(proxy, proxied, path, headers, slowed):
    told = []
    proxy.script, proxied.on_throttled = [answer(429, headers=headers)], lambda: told.append(path)
    async with refusal(429):
        await proxied.request("GET", path, timeout=0.99)  # Too short to wait and ask again.
    assert len(told) == slowed


@pytest.mark.slow
async def test_many_watches_do_not_starve_requests(direct, name):
    async with AsyncExitStack() as watches:
        for _ in range(110):  # aiohttp's pool holds 100 by default.
            await watches.enter_async_context(direct.stream(CONFIG_MAPS, params=watching(name), timeout=20))
        assert b"gitVersion" in await direct.request("GET", "/version")


async def test_requests_are_spans_only_inside_a_trace(proxy, proxied, sandbox, name, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("tokenherd")
    monkeypatch.setattr(spans_module, "_tracer", tracer)  # The global provider can be set only once.

    await proxied.request("GET", "/version")
    assert not exporter.get_finished_spans()
    assert "traceparent" not in proxy.seen[0].headers

    with tracer.start_as_current_span("pass") as parent:
        await proxied.request("GET", "/version")
        async with refusal(404):
            await proxied.request("GET", f"{CONFIG_MAPS}/{name}")
        async with refusal(422):
            await proxied.request("POST", CONFIG_MAPS, body=config_map("HUNTER 2"))
        proxy.script = [cut_after_forwarding]
        with pytest.raises(Unreachable):
            await proxied.request("DELETE", f"{CONFIG_MAPS}/{name}")

    *spans, _ = exporter.get_finished_spans()
    fine = spans[0]
    assert (fine.name, fine.kind, fine.parent) == ("GET", SpanKind.CLIENT, parent.get_span_context())
    assert dict(fine.attributes) == {
        "http.request.method": "GET",
        "url.path": "/version",
        "server.address": "127.0.0.1",
        "http.response.status_code": 200,
    }
    assert f"{fine.context.trace_id:032x}-{fine.context.span_id:016x}" in proxy.seen[1].headers["traceparent"]
    assert [span.attributes.get("http.response.status_code") for span in spans] == [200, 404, 422, None]
    assert [span.status.status_code is StatusCode.ERROR for span in spans] == [False, False, True, True]
    exported = "".join(span.to_json() for span in spans)
    assert "HUNTER" not in exported and sandbox.admin_token not in exported
