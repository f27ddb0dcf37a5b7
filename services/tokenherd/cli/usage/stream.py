"""`tokenherd usage` with NATS: it publishes a log's usage, or reads what was collected."""

import anyio

from tokenherd.bus.audit_log.replay import replay
from tokenherd.bus.connection import Bus, BusError, connect
from tokenherd.bus.streams import USAGE, ensure_streams
from tokenherd.bus.usage_log import read_info, replay_batches
from tokenherd.cli.chart.nats import NatsOptions, reach_nats
from tokenherd.cli.options import installation_name
from tokenherd.cli.output import print_line
from tokenherd.cli.usage.files import Logs
from tokenherd.collector.publisher import EVENTS_AN_HOUR, Publisher, issues_on
from tokenherd.model.errors import TokenherdError
from tokenherd.model.settings import Settings
from tokenherd.model.text.phrases import counted
from tokenherd.telemetry.ids import IdProvider
from tokenherd.usage.report import Report, report_of
from tokenherd.usage.stream.batch import Batch
from tokenherd.usage.stream.events import IssuedTokens
from tokenherd.usage.tally import Tally


def report_with_nats(nats: NatsOptions, cluster: str, tally: Tally, logs: Logs | None) -> Report:
    async def run() -> Report:
        async with reach_nats(nats, "services" if logs else "audit") as address:
            try:
                async with connect(address.url, "tokenherd-cli") as bus:
                    if logs:
                        return await _publish(
                            bus, Settings(name=installation_name(nats.name)), cluster, tally, logs
                        )
                    return await _read(bus, cluster, tally)
            except BusError as error:
                doing, hint = (
                    ("publish to", "") if logs else ("read from", "; to read a log, give it with -f")
                )
                raise TokenherdError(f"cannot {doing} NATS at {address.shown}: {error}{hint}") from None

    return anyio.run(run)


async def _publish(bus: Bus, settings: Settings, cluster: str, tally: Tally, logs: Logs) -> Report:
    await ensure_streams(bus, settings)
    publisher, count = Publisher(bus, settings, cluster, IdProvider().get_tracer()), 0
    await publisher.open()
    reading = iter(logs)
    # In a thread, so that a slow pipe does not keep NATS's pings unanswered.
    while events := await anyio.to_thread.run_sync(next, reading, None, abandon_on_cancel=True):
        tally.add(events)
        count += len(chosen := tally.selection.in_time(events))
        await publisher.publish(chosen, has_reads=logs.has_reads or not logs.clouds)
    print_line(f"Published the usage in {counted(count, 'event')}, for the cluster {cluster}.", err=True)
    if dropped := publisher.events_dropped:
        logs.warnings.append(
            f"Left out {counted(dropped, 'audit event')}: a namespace gets {EVENTS_AN_HOUR:,}."
        )
    return report_of(tally, logs.skipped, logs.warnings, publisher.issued.replacements)


async def _read(bus: Bus, cluster: str, tally: Tally) -> Report:
    batches = unreadable = 0

    def visit(batch: Batch | None) -> None:
        nonlocal batches, unreadable
        batches, unreadable = batches + 1, unreadable + (batch is None)
        if batch:
            batch.add_to(tally)

    warnings, issued = [], IssuedTokens()
    if await read_info(bus, USAGE) and (await replay_batches(bus, cluster, visit)).dropped:
        warnings.append("Retention has dropped the oldest usage.")
    if not batches:
        raise TokenherdError(
            f"NATS has no usage of the cluster {cluster}: give a log with -f, or run tokenherd collector"
        )
    if unreadable:
        warnings.append(f"Skipped {counted(unreadable, 'message')} that could not be read.")
    await replay(bus, issues_on(cluster), 1, issued.add)
    return report_of(tally, unreadable, warnings, issued.replacements)
