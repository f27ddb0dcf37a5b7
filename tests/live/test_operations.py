"""Probes and metrics, and the dashboard and alerts against a real Prometheus that scrapes them."""

import json
import re
import time
from urllib.parse import urlencode

import aiohttp
import anyio
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.audit_logs import Collector
from tests.support.chart import CHART
from tests.support.containers import Containers
from tests.support.herd import Herd
from tests.support.waiting import eventually
from tests.support.webhook import Webhook
from tokenherd.bus.connection import connect
from tokenherd.bus.consumers import ack, serve
from tokenherd.bus.streams import ensure_streams
from tokenherd.bus.work_queue import Queue
from tokenherd.model.settings import Settings
from tokenherd.model.text.times import rfc3339
from tokenherd.sandbox import ReservedPort
from tokenherd.sandbox.tools import ensure_test_tools
from tokenherd.telemetry import heartbeat
from tokenherd.telemetry.endpoints import listening
from tokenherd.telemetry.health import Health


@pytest.fixture(scope="module")
def herd(kube):
    with Herd(kube) as running:
        running.start()
        yield running


def value(herd, service, name, **labels):
    families = text_string_to_metric_families(herd.running(service)[0].fetch("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return next((s.value for s in samples if (s.name, s.labels) == (f"tokenherd_{name}", labels)), None)


def heal(herd, kube, where):
    token = herd.token(where)
    kube.delete("ServiceAccount", where)
    herd.token(where, other_than=token)
    herd.settle()


def test_tokens_are_counted_by_time_to_expiry_and_owners_by_reason(herd, kube, ns):
    herd.ready(f"{ns}/short", token={"lifetime": "30m"})
    herd.ready(f"{ns}/long", token={"lifetime": "720h"})
    herd.ready(f"{ns}/off", token={"lifetime": "30m"})
    herd.edit(f"{ns}/off", disabled=True)
    herd.wait_for(f"{ns}/off", "Disabled")
    herd.settle()

    assert [value(herd, "watcher", "tokens", expires_in=band) for band in ("10m", "1h", "later")] == [0, 1, 1]
    assert value(herd, "watcher", "managedtokens", reason="Disabled") == 1
    kube.delete("ManagedToken", f"{ns}/long")
    eventually(lambda: value(herd, "watcher", "tokens", expires_in="later") == 0, "the count to fall")


def test_with_no_reconciler_the_backlog_and_overdue_tokens_show_and_a_repair_counts_its_wait(herd, kube, ns):
    token = herd.ready(f"{ns}/app")
    herd.ready(f"{ns}/late")
    herd.settle()
    assert value(herd, "watcher", "tokens_overdue") == 0
    herd.stop("reconciler")

    kube.delete("ServiceAccount", f"{ns}/app")
    eventually(lambda: value(herd, "watcher", "backlog", queue="urgent") == 1, "the backlog")
    waited = eventually(lambda: value(herd, "watcher", "backlog_age_seconds", queue="urgent"), "its age")
    past = rfc3339(time.time() - 3600)
    kube.patch("ManagedToken", f"{ns}/late", {"status": {"renewAt": past, "expiresAt": past}}, "/status")
    eventually(lambda: value(herd, "watcher", "tokens_overdue") == 1, "the late renewal to show")
    assert value(herd, "watcher", "tokens", expires_in="expired") == 1

    herd.start("reconciler")
    herd.token(f"{ns}/app", other_than=token)
    herd.settle()
    assert value(herd, "reconciler", "invalidations_total", reason="ServiceAccountDeleted") == 1
    assert value(herd, "reconciler", "repair_duration_seconds_count") == 1
    assert value(herd, "reconciler", "repair_duration_seconds_sum") > waited
    assert value(herd, "reconciler", "api_calls_total", cluster="home", result="ok") > 0
    eventually(lambda: value(herd, "watcher", "backlog_age_seconds", queue="urgent") == 0, "no backlog")


@pytest.fixture
def optional_services(herd):
    herd.launch("scanner").wait_to_say("starting")
    herd.launch("forward", "--durable=log", "--type=preflight", KUBECONFIG=None).wait_to_say("forwarding")
    with Collector(herd.folder / "collector", herd.nats.url) as collector, Webhook(herd):
        yield [*herd.running("scanner", "forward", "webhook"), collector.service]
    herd.stop("scanner", "forward", "webhook")


@pytest.mark.slow
def test_every_query_of_the_dashboard_and_selector_of_an_alert_finds_data(herd, kube, ns, optional_services):
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    queries = [
        target["expr"].replace("$namespace", "ops").replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel["targets"]
    ]
    kube.create("Secret", f"{ns}/taken-token")
    herd.declare(f"{ns}/taken")
    for rule in yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]:
        queries += re.findall(r"tokenherd_\w+\{.*?\}", rule["expr"])
    services = [*herd.running("watcher", "reconciler"), *optional_services]
    scraped = {"targets": [f"127.0.0.1:{it.port}" for it in services], "labels": {"namespace": "ops"}}
    config = {
        "scrape_configs": [{"job_name": "tokenherd", "scrape_interval": "500ms", "static_configs": [scraped]}]
    }
    herd.ready(f"{ns}/app")

    with Containers() as containers:
        port = containers.port()
        flags = [
            f"--web.listen-address=127.0.0.1:{port}",
            "--config.file=/data/config",
            "--storage.tsdb.path=/data/db",
        ]
        command = [str(ensure_test_tools() / "prometheus"), *flags]
        prometheus = containers.run("prometheus", command, {}, {"/data/config": json.dumps(config)}, {})
        prometheus.port = port
        prometheus.wait_until(lambda: "Server is ready" in prometheus.log.read_text())

        def finds(query):
            answer = prometheus.fetch(f"/api/v1/query?{urlencode({'query': query})}").json()
            assert answer["status"] == "success", answer
            return [series for series in answer["data"]["result"] if series["value"][1] != "NaN"]

        eventually(lambda: len(finds("up == 1")) == len(services), "the first scrapes")
        heal(herd, kube, f"{ns}/app")
        for query in queries:
            eventually(lambda query=query: finds(query), query)
    assert not [service for service in herd.running() if ns in service.fetch("/metrics").text]


def test_without_nats_a_service_is_alive_but_not_ready(herd):
    herd.nats.stop()
    for name in ("watcher", "reconciler"):
        (service,) = herd.running(name)
        eventually(lambda name=name: value(herd, name, "ready", component=name) == 0, "it to notice")
        assert service.fetch("/healthz").ok and "NATS at" in service.fetch("/readyz").text
        assert value(herd, name, "backlog", queue="bulk") is None
    herd.nats.start()
    eventually(lambda: value(herd, "watcher", "ready", component="watcher"), "readiness")


@pytest.mark.anyio
async def test_healthz_names_a_queue_whose_workers_hang(nats_server, monkeypatch):
    monkeypatch.setattr(heartbeat, "STUCK_SECONDS", 0.2)
    released = anyio.Event()

    async def hang(message, _release_slot):
        await released.wait()
        await ack(message)

    with ReservedPort() as port, anyio.fail_after(30):
        async with (
            listening("127.0.0.1", port, Health()),
            connect(nats_server.url, "tests") as bus,
            aiohttp.ClientSession() as http,
            anyio.create_task_group() as tasks,
        ):

            async def verdict(status):
                while True:
                    async with http.get(f"http://127.0.0.1:{port}/healthz") as answer:
                        if answer.status == status:
                            return await answer.text()
                    await anyio.sleep(0.01)

            await ensure_streams(bus, Settings())
            await bus.publish("tokenherd.work.bulk.x", b"")
            tasks.start_soon(serve, bus, Queue.NORMAL, hang, lambda: 1, 60)
            assert (await verdict(503)).startswith("the queue bulk: stuck for")
            released.set()
            assert await verdict(200) == "ok\n"
            tasks.cancel_scope.cancel()
