"""Prints one owner's history."""

import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import groupby

import anyio
from msgspec.structs import replace

from tokenherd.cli.audit.cluster_state import read_live_state
from tokenherd.cli.audit.stream import read_stream, what_and_why
from tokenherd.cli.chart.nats import NatsOptions, reach_nats
from tokenherd.cli.options import Format
from tokenherd.cli.output import (
    Cell,
    Styled,
    column_widths,
    print_data,
    print_fields,
    print_line,
    print_row,
    print_table,
)
from tokenherd.cli.usage.last_use import last_uses
from tokenherd.history.comparison import LiveState, corrected, differences
from tokenherd.history.fold import History, StreamInfo, fold
from tokenherd.history.text import about, account_name, asked_by, grant_name, rule_words, status_words
from tokenherd.history.token_status import TokenStatus
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.filter import EventFilter, kind_in_events
from tokenherd.model.events.types import HOLDER_KINDS, USE_TYPES, Event, instant_of, parse_event
from tokenherd.model.text.phrases import some_of
from tokenherd.model.text.times import rfc3339
from tokenherd.usage.stream.last_use import Lifetime, issued_credential

_EVENT_LAG_SECONDS = 1  # An event is published after its write, so a difference is checked twice.
_MAX_DEAD_TOKENS = 5  # The timeline and the JSON have them all.


async def print_history(
    nats: NatsOptions,
    named: EventFilter,
    namespace: str | None,
    at: datetime | None,
    load_config: Callable[[], ConnectionConfig],
    *,
    output: Format,
) -> bool:
    """Returns False if there is none. As in kubectl, an owner without a namespace is found from any."""
    async with reach_nats(nats) as address:
        for is_retry in (False, True):
            events, same_name, stream = await _read(address.url, named, namespace)
            # The reconciler's clock may be ahead of this one.
            latest = fold(events, max([datetime.now(UTC), *(event.at for event in events)]), stream)
            history = fold(events, at, stream) if at else latest
            if history is None or latest is None:
                print_line(_why_nothing(events, same_name, named, namespace, stream), err=True)
                return False
            live = await _try_live_state(load_config, latest)
            if is_retry or not any(differences(latest, live)):
                break
            await anyio.sleep(_EVENT_LAG_SECONDS)
        assert history and latest
        history = corrected(history, latest, live, is_present=at is None)
        if at is None:
            history = await _with_last_use(address.url, history)
    if output.is_data:
        print_data(history, output)
    else:
        _print_timeline(history.events)
        _print_state(history, now=at is None)
    return True


async def _read(
    url: str, named: EventFilter, namespace: str | None
) -> tuple[list[Event], list[Event], StreamInfo]:
    """The owner's events, and the events of every owner with that name."""
    if (kind := kind_in_events(named.kind or "")) in HOLDER_KINDS:
        raise TokenherdError(
            f"a {kind} has no history; for the scanner's events, use tokenherd audit --owner"
        )
    read: list[Event | None] = []
    extent, since = await read_stream(url, named.subject, None, lambda body: read.append(parse_event(body)))
    same_name = [event for event in read if event and named.matches(event) and not event.data.owner.is_holder]
    events = [each for each in same_name if namespace is None or each.data.owner.namespace in (namespace, "")]
    # A ServiceAccount is the owner in events about the use of tokens that tokenherd did not issue.
    if with_changes := _owners([each for each in events if each.what not in USE_TYPES]):
        events = [each for each in events if _owners([each])[0] in with_changes]
    if len(owners := _owners(events)) > 1:
        raise TokenherdError(f"several owners have that name; choose one of {some_of(owners, 10)}")
    return events, same_name, StreamInfo(since, extent.dropped > 0, read.count(None))


async def _with_last_use(url: str, history: History) -> History:
    def lifetime(token: TokenStatus) -> Lifetime:
        start, end = (instant_of(each) if each else None for each in (token.issued_at, token.ended_at))
        account = token.account
        credential = issued_credential(account.namespace, account.name, token.token_id, token.legacy_secret)
        return Lifetime(account.cluster, credential, start, end)

    uses = await last_uses(url, list(map(lifetime, history.tokens)))
    tokens = (replace(token, use=use) for token, use in zip(history.tokens, uses, strict=True))
    return replace(history, tokens=tuple(tokens))


async def _try_live_state(load_config: Callable[[], ConnectionConfig], latest: History) -> LiveState:
    try:
        return await read_live_state(load_config(), latest)
    except TokenherdError as error:
        return LiveState(unchecked=(f"Whether the cluster agrees with these events: {error}",))


def _owners(events: list[Event]) -> list[str]:
    return sorted({f"{event.data.owner.kind.lower()}/{event.data.owner.short}" for event in events})


def _why_nothing(
    events: list[Event], same_name: list[Event], named: EventFilter, namespace: str | None, stream: StreamInfo
) -> str:
    reach = f"The record reaches back to {rfc3339(stream.whole_since)}."
    if events:
        return f"No event of {named.name} is that old: its first is at {events[0].time}. {reach}"
    hint = f"There are some for {some_of(_owners(same_name), 5)}." if same_name else reach
    return f"No events for {named.name}{f' in namespace {namespace}' if namespace else ''}. {hint}"


def _print_timeline(events: tuple[Event, ...]) -> None:
    if not sys.stdout.isatty():
        rows = (
            (each.time, *what_and_why(each), each.trace_id, about(each), asked_by(each), _cause(each))
            for each in events
        )
        print_table(("TIME", "EVENT", "REASON", "TRACE", "ABOUT", "AUTHOR", "CAUSED BY"), rows)
        return
    # A trace is one cause with its effects. Naming it once leaves room for the rest.
    widths = column_widths(map(what_and_why, events))
    for (trace_id, author), group in groupby(events, lambda event: (event.trace_id, asked_by(event))):
        effects = list(group)
        cause = _cause(effects[0])
        print_line(
            Styled(effects[0].time, "bold"), cause and f"  {cause}", Styled(f"  trace {trace_id}", "dim")
        )
        if author:
            print_line(f"  author: {author}")
        for event in effects:
            print_row((*what_and_why(event), about(event)), widths, indent="  ")


def _cause(event: Event) -> str:
    return str(event.data.caused_by or "")


def _print_state(history: History, *, now: bool) -> None:
    owner = history.owner
    when = "now" if now else f"at {rfc3339(history.at, 'milliseconds')}"
    print_line()
    print_line(Styled(f"{owner.kind} {owner.short}, {when}{': deleted' if history.deleted else ''}", "bold"))
    print_fields(
        *_section("Account", [account_name(account) for account in history.accounts] or ["none"]),
        *_section("Grants", list(_grants(history)) or ["none"]),
        *_section("Tokens", list(_tokens(history))),
        *_section("Failing", [Styled(problem, "red") for problem in history.problems]),
        *_section("Incomplete", [Styled(caveat, "yellow") for caveat in history.caveats]),
        ("Checked", history.checked_against and f"against {history.checked_against}"),
        *_section("Not checked", [Styled(what, "yellow") for what in history.unchecked]),
    )


def _section(label: str, lines: list[Cell]) -> Iterator[tuple[str, Cell]]:
    return (("" if number else label, line) for number, line in enumerate(lines))


def _grants(history: History) -> Iterator[Cell]:
    for grant in history.grants:
        # A ManagedToken binds only its own ServiceAccount, so its subjects are left out.
        subjects = grant.subjects if history.owner.kind != "ManagedToken" else None
        whom = ", ".join(f"{subject.get('kind')} {subject.get('name')}" for subject in subjects or ())
        yield grant_name(grant) + (f", for {whom}" if whom else "")
        yield from (f"  {rule_words(rule)}" for rule in grant.rules or ())


def _tokens(history: History) -> Iterator[Cell]:
    dead = [token for token in history.tokens if token.state != "alive"]
    if len(dead) > _MAX_DEAD_TOKENS:
        yield Styled(f"{len(dead) - _MAX_DEAD_TOKENS} earlier ones are dead", "dim")
    for token in (*dead[-_MAX_DEAD_TOKENS:], *(token for token in history.tokens if token.state == "alive")):
        yield Styled(
            f"{token.token_id or 'legacy'} {status_words(token)}" + (f"; {token.use}" if token.use else ""),
            "green" if token.state == "alive" else "dim",
        )
