"""The collector, `usage --publish`, and last use in other commands, on a real NATS."""

import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from http.client import HTTPSConnection
from urllib.parse import urlsplit

import pytest
import requests

from tests.live.test_usage import call
from tests.support.audit_logs import (
    BEARER,
    Collector,
    busy_cluster,
    compact,
    event,
    event_list,
    lines,
    received,
)
from tests.support.bus import BusClient
from tests.support.chart import pick, render
from tests.support.containers import Pods, secret, tls_files
from tests.support.herd import kubeconfig_text, tokenherd
from tests.support.kube import Kube, claims
from tests.support.waiting import eventually
from tokenherd.cli.usage.last_use import last_uses
from tokenherd.collector.publisher import EVENTS_AN_HOUR
from tokenherd.collector.service import MAX_BODY, MAX_HELD, MAX_POSTS
from tokenherd.model.text.yaml import to_yaml
from tokenherd.sandbox import ReservedPort, Sandbox
from tokenherd.usage.stream.last_use import Lifetime
from tokenherd.usage.uses import Credential


@pytest.fixture(scope="module")
def receiver(herd):
    with Collector(herd.folder / "collector", herd.nats.url) as running:
        yield running


def usage(url, *arguments):
    done = tokenherd("usage", "-o", "json", *arguments, NATS_URL=url)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def uses(herd, ns):
    found = (each for each in herd.audit(ns) if each["what"] in ("token.used", "token.flagged"))
    return [(each["what"], each["data"]["reason"], each["data"]["tokenID"]) for each in found]


def now():
    return datetime.now(UTC)


def test_a_post_needs_the_token_and_a_bounded_event_list(receiver, herd):
    stored, batch = herd.bus.stream("TOKENHERD_USAGE").state.messages, [event()]

    assert [receiver.post(batch, bearer) for bearer in (None, "wrong", BEARER + "x")] == [401] * 3
    assert [receiver.post(body) for body in ("", "{", "[]", '{"kind": "Pod"}', '{"items": [1]}')] == [400] * 5
    assert receiver.post(compact(event_list(batch)).ljust(MAX_BODY + 1)) == 413
    assert receiver.post([]) == 200
    assert herd.bus.stream("TOKENHERD_USAGE").state.messages == stored
    assert receiver.service.metric("tokenherd_collector_posts_total") == 10
    assert receiver.service.fetch("/readyz").ok


def test_repeats_count_once_through_the_collector_and_from_a_file(receiver, herd, ns, tmp_path):
    events = [event(at, account=f"{ns}:app", code=403 if at < 3 else 200) for at in range(30)]
    batches = [events[:20], events[:20], [*map(received, events[:25]), {"damaged": 1}], events[10:25]]

    with ThreadPoolExecutor(4) as posting:
        assert set(posting.map(receiver.post, batches)) == {200}
    (tmp_path / "export").write_text(lines(events[15:]))
    assert usage(herd.nats.url, "-f", tmp_path / "export", "--publish")["tokens"][0]["requests"] == 15

    (token,) = usage(herd.nats.url, "--service-account", f"{ns}/app")["tokens"]
    assert (token["requests"], token["denied"], token["actions"][0]["name"]) == (30, 3, "settings")
    assert uses(herd, ns) == [("token.used", "FirstUse", "t1")]


def test_a_managed_tokens_use_is_told_in_events_history_and_status(receiver, herd, kube, ns):
    old, account = herd.ready(f"{ns}/app"), f"{ns}:app"
    old_id, idle_id = claims(old)["jti"], claims(herd.ready(f"{ns}/idle"))["jti"]
    settings = {"NATS_URL": herd.nats.url, "KUBECONFIG": kube.sandbox.kubeconfig}
    herd.told(f"{ns}/idle", "token.issued")

    def history(name):
        found = json.loads(tokenherd("history", name, "-n", ns, "-o", "json", **settings).stdout)
        assert found["complete"], found
        return {each["tokenID"]: each["use"] for each in found["tokens"]}

    assert history("idle") == {idle_id: {"state": "notObserved"}}
    assert receiver.post([event(now(), old_id, account), event(now(), "by-hand", account)]) == 200
    kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"annotations": {"tokenherd.io/rotate": "1"}}})
    new_id = herd.told(f"{ns}/app", "token.issued", previousTokenID=old_id)["tokenID"]
    late = [event(now(), old_id, account, ip="203.0.113.9")]
    assert [receiver.post(late), receiver.post(late)] == [200, 200]

    assert [each for each in uses(herd, ns) if old_id in each] == [
        ("token.used", "FirstUse", old_id),
        ("token.flagged", "NewNetwork", old_id),
        ("token.flagged", "UsedAfterReplacement", old_id),
    ]
    assert herd.told(f"{ns}/app", "token.used", tokenID=old_id)["owner"]["kind"] == "ManagedToken"
    assert herd.told(f"{ns}/app", "token.used", tokenID="by-hand")["owner"]["kind"] == "ServiceAccount"
    used = history("app")
    assert (used[old_id]["address"], used[new_id]["state"]) == ("203.0.113.9", "notUsed")
    assert "not used" in tokenherd("status", "-n", ns, "-o", "wide", **settings).stdout
    (finding,) = usage(herd.nats.url, "--token-id", old_id)["findings"]
    assert (finding["kind"], finding["guess"], finding["address"]) == ("ReplacedToken", False, "203.0.113.9")


def test_a_delivered_legacy_token_has_a_last_use_in_history_and_status(receiver, herd, kube, ns):
    kube.create("ServiceAccount", f"{ns}/app", secrets=[{"name": "old"}])
    metadata = {"annotations": {"kubernetes.io/service-account.name": "app"}}
    kube.create("Secret", f"{ns}/old", metadata, type="kubernetes.io/service-account-token")
    eventually(lambda: kube.secret(f"{ns}/old").get("token"), "the legacy token")
    kube.create("ManagedToken", f"{ns}/app", spec={"token": {"legacy": True}})
    token_id = herd.told(f"{ns}/app", "token.issued", legacySecret="old")["tokenID"]
    eventually(lambda: kube.get("ManagedToken", f"{ns}/app")["status"].get("tokenID") == token_id, "status")
    at, named = now(), {"authentication.k8s.io/legacy-token-autogenerated-secret": "old"}
    assert receiver.post([event(at, None, f"{ns}:app", ip="203.0.113.7", annotations=named)]) == 200

    def run(*arguments):
        return tokenherd(
            *arguments, "-n", ns, NATS_URL=herd.nats.url, KUBECONFIG=kube.sandbox.kubeconfig
        ).stdout

    assert json.loads(run("history", "app", "-o", "json"))["tokens"][-1]["use"]["address"] == "203.0.113.7"
    assert f"{at:%Y-%m-%dT%H:%M:%SZ}" in run("status", "-o", "wide")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("posts", "size"), [(MAX_POSTS, 1), (MAX_HELD // MAX_BODY, MAX_BODY - 1)], ids=["posts", "bytes"]
)
def test_with_too_much_under_way_a_post_is_put_off(receiver, posts, size):
    trusting = ssl.create_default_context(cafile=receiver.folder / "ca.crt")
    with ExitStack() as unfinished:
        for _ in range(posts):
            post = HTTPSConnection(urlsplit(receiver.url).netloc, context=trusting, timeout=30)
            unfinished.callback(post.close)
            headers = {"Authorization": f"Bearer {BEARER}", "Content-Length": size + 1}
            post.request("POST", "/", b" " * size, headers)

        eventually(lambda: receiver.post([]) == 429, "the limit")
        assert receiver.post([], "wrong") == 401

    eventually(lambda: receiver.post([]) == 200, "room again")


@pytest.mark.slow
def test_retire_and_scan_name_who_still_uses_a_legacy_token(receiver, herd, kube, ns):
    kube.create("ServiceAccount", f"{ns}/app")
    for name in ("busy", "idle"):
        metadata = {"annotations": {"kubernetes.io/service-account.name": "app"}}
        kube.create("Secret", f"{ns}/{name}", metadata, type="kubernetes.io/service-account-token")
        eventually(lambda name=name: kube.secret(f"{ns}/{name}").get("token"), "the legacy token")
    named = {"authentication.k8s.io/legacy-token-manual-secret": "busy"}
    assert receiver.post([event(now(), None, f"{ns}:app", ip="203.0.113.7", annotations=named)]) == 200

    def run(*arguments, **settings):
        return tokenherd(*arguments, "-n", ns, KUBECONFIG=kube.sandbox.kubeconfig, **settings)

    busy, idle = (run("retire", name, "--dry-run", NATS_URL=herd.nats.url) for name in ("busy", "idle"))
    assert (busy.returncode, idle.returncode) == (1, 0)
    assert "from 203.0.113.7" in busy.stdout and "not used" in idle.stdout
    scanned = json.loads(run("scan", "-o", "json", NATS_URL=herd.nats.url).stdout)["tokens"]
    assert [(each["boundTo"]["name"], each["use"]["state"], bool(each["lastUsed"])) for each in scanned] == [
        ("idle", "notUsed", False),
        ("busy", "used", True),
    ]
    with ReservedPort() as closed:
        alone = run("retire", "idle", "--dry-run", NATS_URL=f"nats://127.0.0.1:{closed}")
    assert (alone.returncode, "not observed" in alone.stdout, "warning" in alone.stderr) == (0, True, True)


@pytest.mark.slow
@pytest.mark.anyio
async def test_the_charts_collector_writes_usage_and_audit_readers_read_it(kube, tmp_path):
    assert not [each for each in render() if "collector" in each["metadata"]["name"]]
    values = {"enabled": True, "tlsSecret": "its-tls", "tokenSecret": "its-token"}
    manifests = render(collector=values, nats={"passwordSecret": "tokenherd-nats"})
    manifests.append(secret("tokenherd-nats", {key: key * 4 for key in ("services", "audit", "routes")}))
    own = [each for each in manifests if "collector" in each["metadata"]["name"]]
    kube.kubectl("apply", "--dry-run=server", "-f", "-", stdin=to_yaml(*own))
    assert "ClusterRole" not in [each["kind"] for each in own]
    (tmp_path / "log").write_text(lines([event()]))
    (tmp_path / "ca.crt").write_text((tls := tls_files())["ca.crt"])
    with Pods([*manifests, secret("its-tls", tls), secret("its-token", {"token": BEARER})]) as pods:
        pods.start_nats()
        writer, reader = pods.nats_url("tokenherd", "services"), pods.nats_url("audit", "audit")
        port, probes = pods.port(), pods.port()
        more = {
            "NATS_URL": f"nats://127.0.0.1:{pods.nats_ports[0]}",
            "TOKENHERD_LISTEN": f"127.0.0.1:{probes}",
        }
        pod = pods._start("collector", pick(own, "Deployment"), {":8443": port}, probes, more)
        eventually(pod.probes_pass, "the collector to be ready")

        with requests.Session() as http:
            http.trust_env, http.verify = False, str(tmp_path / "ca.crt")
            headers = {"Authorization": f"Bearer {BEARER}"}
            assert http.post(f"https://127.0.0.1:{port}/", json=event_list([event(1)]), headers=headers).ok
        usage(writer, "-f", tmp_path / "log", "--publish")

        assert [usage(url)["tokens"][0]["requests"] for url in (writer, reader)] == [2, 2]
        (use,) = await last_uses(reader, [Lifetime("local", Credential("ci", "deployer", "t1"))])
        assert use.state == "used"


@pytest.mark.slow
def test_nothing_is_acknowledged_without_nats_and_a_lost_projection_is_replayed(nats_server, tmp_path):
    batch = list(busy_cluster(900, tokens=5, share=1))
    with Collector(tmp_path, nats_server.url) as receiver, BusClient(nats_server.url) as bus:
        nats_server.stop()
        assert receiver.post(batch) == 503
        nats_server.start()
        eventually(lambda: receiver.post(batch) == 200, "NATS to be back")
        before = {each.subject: each.data for each in bus.messages("TOKENHERD_LAST_USE")}

        bus.call(lambda js: js.delete_stream("TOKENHERD_LAST_USE"))

        eventually(lambda: receiver.post(batch[:1]) == 200, "the stream to be made again")
        assert {each.subject: each.data for each in bus.messages("TOKENHERD_LAST_USE")} == before
        assert (
            len(before),
            len({each.headers["Nats-Msg-Id"] for each in bus.messages("TOKENHERD_AUDIT")}),
        ) == (6, 5)
        assert sum(each["requests"] for each in usage(nats_server.url)["tokens"]) == 900


@pytest.mark.slow
def test_a_real_api_server_posts_to_it(tools, nats_server, tmp_path):
    with Collector(tmp_path, nats_server.url) as receiver:
        config = tmp_path / "webhook.kubeconfig"
        config.write_text(kubeconfig_text(receiver.url, (tmp_path / "ca.crt").read_text(), BEARER))
        flags = [f"--audit-webhook-config-file={config}", "--audit-webhook-batch-max-wait=200ms"]
        with Sandbox(
            tools, nats=False, audit_log=True, controller_manager=False, apiserver_flags=flags
        ) as sandbox:
            kube = Kube(sandbox)
            ns = kube.namespace()
            kube.create("ServiceAccount", f"{ns}/app")
            token = kube.mint(f"{ns}/app")
            assert [call(kube, token, "GET", path) for path in ("/version", "/api/v1/pods")] == [200, 403]

            def collected():
                tokens = usage(nats_server.url, "-n", ns)["tokens"]
                return [(each["tokenID"], each["requests"], each["denied"]) for each in tokens]

            eventually(lambda: collected() == [(claims(token)["jti"], 2, 1)], "the requests to be collected")


@pytest.mark.slow
def test_a_flood_of_tokens_is_counted_whole_and_its_events_are_limited(receiver, herd, ns):
    def published():
        return herd.bus.stream("TOKENHERD_AUDIT").state.messages

    before, flood = published(), [event(0, f"t{each}", f"{ns}:app") for each in range(EVENTS_AN_HOUR + 5)]

    assert receiver.post(flood) == 200

    assert published() - before == EVENTS_AN_HOUR
    assert receiver.service.metric("tokenherd_collector_events_dropped_total") == 5
    assert len(usage(herd.nats.url, "-n", ns)["tokens"]) == len(flood)


def test_events_have_a_trace_id_with_the_sdk_disabled(nats_server, tmp_path):
    with ReservedPort() as port:
        otel = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_SDK_DISABLED": "true"}
        with Collector(tmp_path, nats_server.url, **otel) as receiver, BusClient(nats_server.url) as bus:
            assert receiver.post([event()]) == 200
            (used,) = bus.messages("TOKENHERD_AUDIT")

    assert json.loads(used.data)["traceparent"].split("-")[1] != "0" * 32
