"""Prints the audit stream."""

import signal
from dataclasses import dataclass, field
from datetime import UTC, datetime

import anyio
import msgspec

from tokenherd.bus.audit_log.subscribe import Gap, Subscriber
from tokenherd.cli.audit.stream import read_stream, what_and_why
from tokenherd.cli.chart.nats import NatsOptions, reach_nats
from tokenherd.cli.options import Format
from tokenherd.cli.output import (
    Cell,
    Styled,
    print_fields,
    print_item,
    print_line,
    print_row,
    print_table,
    warn,
)
from tokenherd.concurrency import task_group
from tokenherd.history.text import about, account_name, owner_name, status_words
from tokenherd.history.token_status import TokenStatus, TokenStatuses, is_killed_by
from tokenherd.model.events.filter import EventFilter
from tokenherd.model.events.types import Event, parse_event
from tokenherd.model.text.times import rfc3339

_HEADERS = ("TIME", "OWNER", "EVENT", "REASON", "ABOUT")
_WIDTHS = (24, 24, 26, 22)  # For --follow, which prints a row before it knows the next.


@dataclass(kw_only=True)
class EventPrinter:
    nats: NatsOptions
    selection: EventFilter
    token_id: str | None
    since: datetime | None
    follow: bool
    output: Format
    _tokens: TokenStatuses = field(default_factory=TokenStatuses)
    _rows: list[tuple[Cell, ...]] = field(default_factory=list)
    _shown: int = 0

    def run(self) -> bool:
        """Returns False if a token was asked about, and is in no event."""
        anyio.run(self._print_until_stopped if self.follow else self._print)
        return self.follow or not self.token_id or self._token() is not None

    async def _print(self) -> None:
        async with reach_nats(self.nats) as address:
            await self._print_from(address.url)

    async def _print_from(self, url: str) -> None:
        # A token's status needs all of its events, even those that are not shown.
        wanted, since = (
            (EventFilter(types=("token",)), None) if self.token_id else (self.selection, self.since)
        )
        extent, whole_since = await read_stream(url, wanted.subject, since, self._visit)
        if self._rows:
            print_table(_HEADERS, self._rows)
        if extent.dropped and not (self.since and self.since >= whole_since):
            warn(f"retention has dropped the events from before {rfc3339(whole_since)}")
        self._print_summary()
        if self.follow:
            await Subscriber(extent.last_seq + 1, None, self._on_new, _on_gap, _on_connection).run(url)

    async def _print_until_stopped(self) -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with task_group() as tasks:  # It raises a BrokenPipeError unwrapped, for typer.
                tasks.start_soon(self._print)
                await anext(signals)
                tasks.cancel_scope.cancel()

    def _token(self) -> TokenStatus | None:
        tokens = self._tokens.as_of(datetime.now(UTC))
        return next((token for token in tokens if token.token_id == self.token_id), None)

    async def _on_new(self, body: bytes) -> bool:
        self._visit(body)
        return True

    def _visit(self, body: bytes) -> None:
        event = parse_event(body)
        if event is None:
            warn("skipped a message that is no audit event")
        elif (
            self._is_about_the_token(event)
            and self.selection.matches(event)
            and (self.since is None or event.at >= self.since)
        ):
            self._show(event, body)

    def _is_about_the_token(self, event: Event) -> bool:
        if self.token_id is None:
            return True
        data, token = event.data, self._token()
        ends_it = bool(
            token
            and token.ended_at is None
            and event.what.startswith("token.")
            and is_killed_by(event, token)
        )
        if ends_it or self.token_id in (data.token_id, data.previous_token_id):
            self._tokens.add(event)
        return ends_it or data.token_id == self.token_id

    def _show(self, event: Event, body: bytes) -> None:
        self._shown += 1
        if self.output.is_data:
            # As it was published, with any field that this release does not know.
            print_item(msgspec.Raw(msgspec.json.format(body, indent=-1)), self.output)
            return
        row = (Styled(event.time, "dim"), owner_name(event.data.owner), *what_and_why(event), about(event))
        if not self.follow:
            self._rows.append(row)
            return
        if self._shown == 1:
            print_row([Styled(header, "bold") for header in _HEADERS], _WIDTHS)
        print_row(row, _WIDTHS)

    def _print_summary(self) -> None:
        if token := self._token():
            if not self.output.is_data:
                _print_status(token)
        elif self.token_id:
            print_line(
                "No event has that token id: tokenherd did not issue it, or the record is gone.", err=True
            )
        elif not (self._shown or self.follow):
            print_line("No events found.", err=True)


def _print_status(token: TokenStatus) -> None:
    asks = "scan -A" if token.owner.is_holder else f"history {owner_name(token.owner)}"
    print_line()
    print_fields(
        ("Found in" if token.owner.is_holder else "Issued for", f"{token.owner.kind} {token.owner.short}"),
        ("Account", account_name(token.account)),
        ("Issued at", token.issued_at or "not in the record"),
        ("Replaced by", token.replaced_by or ""),
        ("State", Styled(status_words(token), "green" if token.state == "alive" else "red")),
        ("Note", f"By the events alone. `tokenherd {asks}` asks the cluster."),
    )


async def _on_gap(gap: Gap) -> None:
    warn(gap)


def _on_connection(error: str | None) -> None:
    if error:
        warn(f"waiting for NATS: {error}")
