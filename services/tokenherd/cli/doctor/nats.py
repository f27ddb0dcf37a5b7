"""Checks NATS: its version, the streams, its clock, and that the services are reading from it."""

import secrets
import time
from collections.abc import AsyncIterator

import anyio
from nats.js.api import ConsumerInfo, StreamInfo

from tokenherd.bus import journal
from tokenherd.bus.audit_log import replay
from tokenherd.bus.connection import Bus, BusError, Refused, connect, failures_as_bus_errors
from tokenherd.bus.streams import AUDIT, CHANGES, JOURNAL, STREAM_NOT_FOUND, WORK, check_holder, stream_info
from tokenherd.bus.work_queue import Queue
from tokenherd.cli.chart.nats import NatsOptions, NotAllowed, reach_nats
from tokenherd.cli.chart.release import Release
from tokenherd.cli.doctor.findings import Finding, State, clock_finding, skipped
from tokenherd.cli.doctor.installed import release_number
from tokenherd.model.errors import TokenherdError
from tokenherd.model.settings import Settings

_OLDEST = (2, 9)
_LOSES_STREAMS = ((2, 10, 20), (2, 10, 21), (2, 10, 22))  # Jepsen's report on NATS 2.12.1 names these.
_REPLICAS_CAN_DIFFER_UNTIL = (2, 10)  # See docs/nats.md.
_UPGRADE = "Upgrade NATS to 2.15."
_ACTIVITY_SECONDS = 3  # Longer than a service's pull waits.


async def check_nats(
    given: NatsOptions, settings: Settings, release: Release, ahead: float
) -> AsyncIterator[Finding]:
    """`ahead` is how far the API server's clock is ahead of this one."""
    findings: list[Finding] = []
    try:
        async with reach_nats(given, "services") as address, connect(address.url, "tokenherd-cli") as bus:
            version = bus.client.connected_server_version
            findings.append(
                version_finding(f"{version.major}.{version.minor}.{version.patch}", address.shown)
            )
            await _examine(bus, settings, release, ahead, findings)
    except TokenherdError as error:
        fix = (
            "Set NATS_URL, and any login, to those of the services. `tokenherd run` starts a NATS of its own."
        )
        if release.deployments:
            fix = f"See `kubectl -n {release.namespace} get pods`. For your own NATS, set NATS_URL."
        if isinstance(error, NotAllowed) or (release.deployments is None and not given.url):
            findings.append(skipped("nats", str(error)))
        else:
            findings.append(Finding("nats", State.FAILED, str(error), fix))
    for finding in findings:
        yield finding


def version_finding(version: str, where: str) -> Finding:
    number, message = release_number(version), f"NATS {version} answers at {where}."
    if number < _OLDEST:
        return Finding("nats", State.FAILED, message, "Upgrade it to 2.9 or later.")
    if number in _LOSES_STREAMS:
        risk = (
            "Versions 2.10.20 to 2.10.22 can lose a whole stream after a crash, and with it the audit events."
        )
        return Finding("nats", State.WARNING, f"{message} {risk}", _UPGRADE)
    return Finding("nats", State.OK, message)


async def _examine(
    bus: Bus, settings: Settings, release: Release, ahead: float, findings: list[Finding]
) -> None:
    streams: dict[str, StreamInfo | None] = {AUDIT: await _find_stream(bus, AUDIT)}
    try:
        streams |= {name: await _find_stream(bus, name) for name in (CHANGES, WORK, JOURNAL)}
    except BusError as error:
        message = f"This login reads only the audit stream, so it cannot see the services at work ({error})."
        findings.append(Finding("services", State.SKIPPED, message, "Use the services' NATS login."))
    version = bus.client.connected_server_version
    findings.append(streams_finding(streams, settings.name, (version.major, version.minor)))
    if streams[AUDIT]:
        findings.append(clock_finding("NATS", await _clock_offset(bus) - ahead))
    if streams.get(WORK) and streams.get(JOURNAL):
        for service, stream, subjects in (
            ("watcher", JOURNAL, journal.EVERYTHING),
            ("reconciler", WORK, Queue.PRIORITY.prefix + ">"),
        ):
            if await _is_read(bus, stream, subjects):
                findings.append(Finding("services", State.OK, f"A {service} is at work on NATS."))
                continue
            log = release.deployments and release.deployments.get(service, {}).get("metadata", {}).get("name")
            fix = (
                f"Start `tokenherd {service}` or `tokenherd run`. If it runs, its log says what it waits for."
            )
            if log:
                fix = f"See what it waits for, in `kubectl -n {release.namespace} logs deployment/{log}`."
            findings.append(Finding("services", State.FAILED, f"No {service} is at work on NATS.", fix))


async def _find_stream(bus: Bus, name: str) -> StreamInfo | None:
    try:
        return await stream_info(bus, name)
    except Refused as refusal:
        if refusal.code != STREAM_NOT_FOUND:
            raise
        return None


def streams_finding(
    streams: dict[str, StreamInfo | None], installation: str, line: tuple[int, int]
) -> Finding:
    if missing := [name for name, info in streams.items() if info is None]:
        fix = "Start the watcher and a reconciler with this NATS account. They create the streams."
        return Finding("nats", State.FAILED, f"These streams are missing: {', '.join(missing)}.", fix)
    lagging = set()
    for info in filter(None, streams.values()):
        try:
            check_holder(info.config.description or "", installation)
        except TokenherdError as error:
            return Finding(
                "nats", State.FAILED, str(error), "Set --name, or NATS_URL, to this installation's."
            )
        replicas = (info.cluster and info.cluster.replicas) or ()
        lagging |= {str(each.name) for each in replicas if each.offline or not each.current}
    is_replicated = any(info and info.config.num_replicas != 1 for info in streams.values())
    can_differ = is_replicated and line <= _REPLICAS_CAN_DIFFER_UNTIL
    if lagging:
        message = f"Copies of the streams are offline or behind, on {', '.join(sorted(lagging))}."
        fix = "Bring those servers back before another one fails."
        return Finding("nats", State.WARNING, message, f"{fix} {_UPGRADE}" if can_differ else fix)
    if can_differ:
        message = "After a crash or a full store, this version's replicas can differ, and lose audit events."
        return Finding("nats", State.WARNING, message, _UPGRADE)
    return Finding("nats", State.OK, f"It has {', '.join(streams)}.")


async def _clock_offset(bus: Bus) -> float:
    """NATS 2.9 tells its time only as that of something that it has just created."""
    name, before = f"doctor-{secrets.token_hex(8)}", time.time()
    consumer = await replay.create_consumer(
        bus, name, None, inactive_threshold=30, mem_storage=True, num_replicas=1
    )
    middle = (before + time.time()) / 2
    await replay.delete_consumer(bus, name)
    assert consumer.created
    return consumer.created.timestamp() - middle


async def _is_read(bus: Bus, stream: str, subjects: str) -> bool:
    """Whether someone waits for those subjects, or takes their messages. A consumer outlives its reader."""
    first_seen: dict[str, int] = {}
    deadline = anyio.current_time() + _ACTIVITY_SECONDS
    while anyio.current_time() < deadline:
        with failures_as_bus_errors():
            consumers: list[ConsumerInfo] = await bus.jetstream.consumers_info(stream)
        for each in consumers:
            taken = each.delivered.consumer_seq if each.delivered else 0
            is_active = each.num_waiting or first_seen.setdefault(each.name, taken) != taken
            if is_active and each.config.filter_subject == subjects:
                return True
        await anyio.sleep(0.1)
    return False
