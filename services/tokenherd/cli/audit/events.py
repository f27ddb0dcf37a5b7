"""Printing the audit stream."""

import signal
from datetime import UTC, datetime

import anyio
import msgspec
import typer

from tokenherd.bus.audit_log.subscribe import Follower, Gap
from tokenherd.cli.audit.stream import read_stream, what_and_why
from tokenherd.cli.output import Cell, Styled, print_fields, print_line, print_row, print_table, warn
from tokenherd.concurrency import task_group
from tokenherd.history.text import about, account_name, owner_name, status_words
from tokenherd.history.token_status import TokenStatus, TokenStatuses, is_killed_by
from tokenherd.model.events.filter import EventFilter
from tokenherd.model.events.types import Event, parse_event
from tokenherd.model.text.times import rfc3339

_HEADERS = ("TIME", "OWNER", "EVENT", "REASON", "ABOUT")
_WIDTHS = (24, 24, 26, 22)  # For rows that cannot wait to be measured.


def list_events(
    url: str,
    selection: EventFilter,
    token_id: str | None,
    since: datetime | None,
    *,
    follow: bool,
    as_json: bool,
) -> bool:
    """False if a token was asked about, and is in no event."""
    listing = _Listing(selection, token_id, since, follow, as_json)
    anyio.run(listing.run_until_stopped if follow else listing.run, url)
    return follow or not token_id or listing.fate() is not None


class _Listing:
    def __init__(
        self,
        selection: EventFilter,
        token_id: str | None,
        since: datetime | None,
        follow: bool,
        as_json: bool,
    ) -> None:
        self._selection, self._token_id, self._since = selection, token_id, since
        self._follow, self._as_json = follow, as_json
        self._fates = TokenStatuses()
        self._rows: list[tuple[Cell, ...]] = []
        self._shown = 0

    async def run(self, url: str) -> None:
        # A token's fate takes all of its events, also those that are not to be shown.
        wanted, since = (
            (EventFilter(types=("token",)), None) if self._token_id else (self._selection, self._since)
        )
        extent, whole_since = await read_stream(url, wanted.subject, since, self._visit)
        if self._rows:
            print_table(_HEADERS, self._rows)
        if extent.dropped and not (self._since and self._since >= whole_since):
            warn(f"retention has dropped the events from before {rfc3339(whole_since.timestamp())}")
        self._conclude()
        if self._follow:
            await Follower(extent.last_seq + 1, None, self._on_new, _on_gap, _on_connection).run(url)

    async def run_until_stopped(self, url: str) -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with task_group() as tasks:  # So that a closed pipe is known for one.
                tasks.start_soon(self.run, url)
                await anext(signals)
                tasks.cancel_scope.cancel()

    def fate(self) -> TokenStatus | None:
        return next(
            (each for each in self._fates.as_of(datetime.now(UTC)) if each.token_id == self._token_id), None
        )

    async def _on_new(self, body: bytes) -> bool:
        self._visit(body)
        return True

    def _visit(self, body: bytes) -> None:
        event = parse_event(body)
        if event is None:
            warn("skipped a message that is no audit event")
        elif (
            self._is_about_the_token(event)
            and self._selection.matches(event)
            and (self._since is None or event.at >= self._since)
        ):
            self._show(event, body)

    def _is_about_the_token(self, event: Event) -> bool:
        if self._token_id is None:
            return True
        data, fate = event.data, self.fate()
        ends_it = bool(
            fate and fate.ended_at is None and event.what.startswith("token.") and is_killed_by(event, fate)
        )
        if ends_it or self._token_id in (data.token_id, data.previous_token_id):
            self._fates.add(event)
        return ends_it or data.token_id == self._token_id

    def _show(self, event: Event, body: bytes) -> None:
        self._shown += 1
        if self._as_json:
            # As it was published, with any field that this release does not know.
            typer.echo(msgspec.json.format(body, indent=-1))
            return
        row = (Styled(event.time, "dim"), owner_name(event.data.owner), *what_and_why(event), about(event))
        if not self._follow:
            self._rows.append(row)
            return
        if self._shown == 1:
            print_row([Styled(header, "bold") for header in _HEADERS], _WIDTHS)
        print_row(row, _WIDTHS)

    def _conclude(self) -> None:
        if fate := self.fate():
            if not self._as_json:
                _print_status(fate)
        elif self._token_id:
            print_line(
                "No event has that token id: tokenherd did not issue it, or the record is gone.", err=True
            )
        elif not (self._shown or self._follow):
            print_line("No events found.", err=True)


def _print_status(fate: TokenStatus) -> None:
    print_line()
    print_fields(
        ("Issued for", f"{fate.owner.kind} {fate.owner.short}"),
        ("Account", account_name(fate.account)),
        ("Issued at", fate.issued_at or "not in the record"),
        ("Replaced by", fate.replaced_by or ""),
        ("State", Styled(status_words(fate), "green" if fate.state == "alive" else "red")),
        (
            "Note",
            f"By the events alone. `tokenherd history {owner_name(fate.owner)}` asks the cluster.",
        ),
    )


async def _on_gap(gap: Gap) -> None:
    warn(gap)


def _on_connection(trouble: str | None) -> None:
    if trouble:
        warn(f"waiting for NATS: {trouble}")
