"""The chart's three NATS servers, replaced as a StatefulSet does: the last first, each once it is ready."""

import ssl

import nats
import pytest
from anyio import run

from tests.support.chart import pick, render
from tests.support.containers import Pods, secret, tls_files
from tests.support.release import RELEASED_NATS
from tests.support.waiting import eventually
from tokenherd.bus.connection import BusError, connect
from tokenherd.bus.streams import (
    AUDIT,
    JOURNAL,
    LAST_USE,
    USAGE,
    WORK,
    apply_replication,
    ensure_streams,
    stream_info,
)
from tokenherd.bus.usage_log import ensure_usage_streams
from tokenherd.cli.doctor.nats import streams_finding
from tokenherd.embedded_nats.binary import SETTING, SHIPPED_LINE
from tokenherd.model.settings import Settings

pytestmark = pytest.mark.slow

TLS = tls_files()


def release(routes="r" * 16, tls=None):
    values = {"replicas": 3, "passwordSecret": "tokenherd-nats", "tlsSecret": "tls" if tls else ""}
    passwords = {"services": "s" * 16, "audit": "a" * 16, "routes": routes}
    return [*render(nats=values), secret("tokenherd-nats", passwords), secret("tls", tls or {})]


def ask(pods, action, tls=None):
    async def once():
        trusting = tls and ssl.create_default_context(cadata=tls["ca.crt"])
        async with await nats.connect(pods.nats_url("tokenherd", "services"), tls=trusting) as client:
            try:
                return await action(client.jetstream(timeout=2))
            except nats.errors.Error as error:
                raise AssertionError(repr(error)) from None

    return eventually(lambda: run(once), "JetStream to answer", 60)


def on_the_bus(pods, action):
    async def once():
        try:
            async with connect(pods.nats_url("tokenherd", "services"), "tests") as bus:
                return await action(bus)
        except BusError as error:
            raise AssertionError(error) from error

    return eventually(lambda: run(once), "JetStream to answer", 60)


@pytest.mark.parametrize(
    ("before", "after"),
    [({}, {"routes": "q" * 16}), ({}, {"tls": TLS}), ({"tls": TLS}, {"tls": tls_files()})],
    ids=["password", "tls", "ca"],
)
def test_a_change_that_parts_old_servers_from_new_rolls_out_and_loses_nothing(before, after):
    with Pods(release(**before)) as pods:
        servers = pods.start_nats()
        ask(pods, lambda js: js.add_stream(name="KEPT", subjects=["kept"], num_replicas=3), before.get("tls"))
        pods.manifests = release(**after)

        for old in reversed(servers):
            old.stop()
            new = pods.start_nats_pod(old.name)
            new.wait_until(new.probes_pass, 60)
            if old is servers[-1]:  # The two old servers still take messages, which the new one lacks.
                written = ask(pods, lambda js: js.publish("kept", b"meanwhile"), before.get("tls"))

        assert ask(pods, lambda js: js.get_msg("KEPT", written.seq), after.get("tls")).data == b"meanwhile"
        eventually(
            lambda: all(server.fetch("/healthz").ok for server in pods.started[3:]), "all to be healthy"
        )


def test_the_first_releases_nats_is_upgraded_server_by_server_and_loses_nothing(monkeypatch):
    written = []

    def write(turn):
        for subject in (f"tokenherd.{part}.{turn}" for part in ("audit", "journal", "work.bulk")):
            ask(pods, lambda js, subject=subject: js.publish(subject, b"x", headers={"Nats-Msg-Id": subject}))
            written.append(subject)

    async def read(js):
        found = []
        for stream, durable in ((AUDIT, "reader"), (JOURNAL, "reader"), (WORK, "bulk")):
            puller = await js.pull_subscribe_bind(durable, stream)
            found += [message.subject for message in await puller.fetch(4, timeout=2)]
        return found

    monkeypatch.setenv(SETTING, RELEASED_NATS)
    with Pods(release()) as pods:
        servers = pods.start_nats()
        on_the_bus(pods, lambda bus: ensure_streams(bus, Settings(stream_replicas=3)))
        for stream, durable in ((AUDIT, "reader"), (JOURNAL, "reader"), (WORK, "bulk")):
            ask(
                pods, lambda js, stream=stream, durable=durable: js.add_consumer(stream, durable_name=durable)
            )
        write("before")
        monkeypatch.setenv(SETTING, SHIPPED_LINE)

        for old in reversed(servers):
            old.stop()
            new = pods.start_nats_pod(old.name)
            new.wait_until(new.probes_pass, 60)
            assert new.fetch("/varz").json()["version"].startswith(SHIPPED_LINE)
            write(old.name)

        assert sorted(ask(pods, read)) == sorted(written)
        eventually(lambda: all(server.fetch("/healthz").ok for server in pods.started[3:]), "health")


@pytest.mark.parametrize(
    ("line", "replicas", "state"), [((2, 10), 1, "ok"), ((2, 10), 3, "warning"), ((2, 15), 3, "ok")]
)
def test_doctor_warns_of_replicas_on_an_old_nats(line, replicas, state):
    async def examine(bus):
        await ensure_streams(bus, Settings(stream_replicas=replicas))
        finding = streams_finding({AUDIT: await stream_info(bus, AUDIT)}, Settings().name, line)
        assert "behind" not in finding.message
        return finding

    with Pods(release()) as pods:
        pods.start_nats()
        assert on_the_bus(pods, examine).state == state


def test_every_stream_follows_a_change_of_replicas():
    async def scale(bus, replicas, ensure):
        await ensure(bus, Settings())
        await apply_replication(bus, Settings(stream_replicas=replicas))
        return [(await stream_info(bus, name)).config.num_replicas for name in names]

    with Pods(release()) as pods:
        pods.start_nats()
        names = [WORK, AUDIT]
        assert on_the_bus(pods, lambda bus: scale(bus, 1, ensure_streams)) == [1, 1]
        names += [USAGE, LAST_USE]
        assert on_the_bus(pods, lambda bus: scale(bus, 3, ensure_usage_streams)) == [3] * 4


def test_a_server_that_cannot_reach_two_healthy_ones_holds_the_update_back():
    with Pods(release()) as pods:
        _, second, third = pods.start_nats()
        second.stop()
        third.stop()
        pods.manifests = release(routes="q" * 16)

        new = pods.start_nats_pod(third.name)

        new.wait_until(lambda: "Authorization Violation" in new.log.read_text())
        assert not new.probes_pass()


def test_a_healthy_server_that_the_others_do_not_list_has_not_started():
    with Pods(release()) as pods:
        server = pods.start_nats()[0]
        (container,) = pick(pods.manifests, "StatefulSet")["spec"]["template"]["spec"]["containers"]
        probe = container["startupProbe"]["exec"]["command"]

        assert server.execute(probe).returncode == 0
        assert server.execute(["env", "SERVER_NAME=left-out", *probe]).returncode == 1
