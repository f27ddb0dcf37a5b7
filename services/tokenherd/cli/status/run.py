"""Prints the owners of every enabled source, in one table."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import NamedTuple, NoReturn

import anyio
import typer
from msgspec.structs import replace

from tokenherd.cli.connect import open_clusters
from tokenherd.cli.options import Format
from tokenherd.cli.output import (
    Cell,
    Styled,
    plain_table,
    print_data,
    print_item,
    print_line,
    print_name,
    print_table,
    rich_table,
    warn,
)
from tokenherd.cli.usage.last_use import last_uses
from tokenherd.dryrun.run import dry_run
from tokenherd.kube.client import NotServed
from tokenherd.kube.clusters.manager import ClusterManager
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.events import last_failures
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.filter import EventFilter, owner_kind
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.kinds import KINDS, MANAGED_TOKEN, MANAGED_TOKEN_SET, Kind
from tokenherd.model.last_use import NOT_OBSERVED
from tokenherd.model.objects import Json
from tokenherd.model.refs import Ref
from tokenherd.model.settings import Settings
from tokenherd.model.text.times import rfc3339
from tokenherd.planning.rate_limits import ANOTHER_WRITER
from tokenherd.planning.status import State, StatusSummary, as_message
from tokenherd.sources import enabled
from tokenherd.sources.managedtoken.status import account_in_status
from tokenherd.usage.stream.last_use import Lifetime, issued_credential

WATCH_SECONDS = 2
_HEADERS = ("NAMESPACE", "KIND", "NAME", "STATE", "TOKEN")
_WIDE_HEADERS = ("ACCOUNT", "SECRET", "EXPIRES", "TOKEN-ID", "LAST-USED")
_STYLES = {State.READY: "green", State.DISABLED: "dim", State.ENDED: "dim"} | dict.fromkeys(
    (State.PENDING, State.DEGRADED, State.OVERDUE), "yellow"
)

Rows = list[tuple[Ref, StatusSummary]]


class Query(NamedTuple):
    named: EventFilter
    selector: str
    usage_at: str | None = None  # The NATS to ask for last use.


async def print_status(settings: Settings, query: Query, watch: bool, output: Format) -> bool:
    async with open_clusters(settings) as clusters:
        rows = await _read_rows(clusters, settings, query)
        if watch:
            await _watch(clusters, settings, query, rows, output)
    where = f" in {query.named.namespace}" if query.named.namespace else ""
    if query.named.name and not rows:
        raise TokenherdError(f"there is no owner named {query.named.name}{where}")
    if output.is_data:
        print_data(list(map(_as_json, rows)), output)
    elif output is Format.NAME:
        _print_names(rows)
    elif rows:
        print_table(*_table(rows, output))
    else:
        labelled = f" with the labels {query.selector}" if query.selector else ""
        print_line(f"No owners{labelled}{where}.{where and ' -A looks in every namespace.'}", err=True)
    return all(summary.state in (State.READY, State.DISABLED, State.ENDED) for _, summary in rows)


async def _read_rows(clusters: ClusterManager, settings: Settings, query: Query) -> Rows:
    sources, now, absent = enabled(settings.sources), time.time(), []
    named, namespace = query.named, query.named.namespace or ""
    summaries: dict[Ref, StatusSummary | None] = {}
    failures: dict[Ref, Problem] = {}
    for source in sources.values():
        events = await _failure_events(clusters, source.kind, namespace)
        try:
            async for page, _ in clusters.local.pages(
                source.kind, namespace if source.kind.namespaced else "", query.selector
            ):
                summaries |= {
                    owner.ref: source.summary(owner, now) for owner in page if source.is_active(owner)
                }
                failures |= {owner.ref: events[owner.uid] for owner in page if owner.uid in events}
        except NotServed as error:
            absent.append(error)
        except ApiError as error:
            # A role that was written for ManagedTokens alone still shows those.
            if (error.status, source.kind) != (403, MANAGED_TOKEN_SET):
                raise
    if len(absent) == len(sources):
        raise TokenherdError(f"{absent[0]}: is tokenherd installed on this cluster?")
    # Some APIs have no status to read, so a dry run stands in for it.
    without_status = {ref.kind for ref, summary in summaries.items() if summary is None}
    planned = await _by_dry_run(clusters, settings, without_status) if without_status else {}
    rows = [
        (ref, summary or planned.get(ref, StatusSummary(State.READY)))
        for ref, summary in summaries.items()
        if named.name in (None, ref.name) and (named.kind is None or owner_kind(named.kind) == ref.kind)
    ]
    rows = [(ref, _with_failure(summary, failures.get(ref))) for ref, summary in rows]
    if query.usage_at:
        rows = await _with_last_use(query.usage_at, rows)
    return sorted(rows, key=lambda row: (row[1].rank, row[0]))


async def _with_last_use(url: str, rows: Rows) -> Rows:
    tokens = {}
    for ref, summary in rows:
        if summary.account and summary.token_id:
            account = account_in_status(summary.account)
            credential = issued_credential(account.namespace, account.name, summary.token_id, summary.anchor)
            tokens[ref] = Lifetime(account.cluster, credential)
    uses = dict(zip(tokens, await last_uses(url, list(tokens.values())), strict=True))
    return [(ref, replace(summary, use=uses.get(ref))) for ref, summary in rows]


async def _failure_events(clusters: ClusterManager, kind: Kind, namespace: str) -> dict[str, Problem]:
    """By owner UID. Our own kinds have their failures in their status. For others this is best effort."""
    if kind.group != MANAGED_TOKEN.group:
        with suppress(ApiError):
            return await last_failures(clusters.local, kind, namespace)
    return {}


def _with_failure(summary: StatusSummary, failure: Problem | None) -> StatusSummary:
    """No dry run sees that a policy refuses a write, or that another writer undoes it."""
    if failure and (summary.state is State.PENDING or failure.message.startswith(ANOTHER_WRITER)):
        return StatusSummary(State.FAILING, failure.reason, failure.message)
    return summary


async def _by_dry_run(
    clusters: ClusterManager, settings: Settings, kinds: set[str]
) -> dict[Ref, StatusSummary]:
    sources = {kind: source for kind, source in enabled(settings.sources).items() if kind in kinds}
    result = await dry_run(settings, sources, clusters)
    pending = StatusSummary(State.PENDING, "", "Changes are waiting: see `tokenherd plan`.")
    return (
        _summaries(State.READY, result.warnings)
        | {change.owner: pending for change in result.changes}
        | _summaries(
            State.DEGRADED, (each for each in result.warnings if each[1].reason != Reason.CANNOT_CHECK)
        )
        | _summaries(State.FAILING, result.problems)
    )


def _summaries(state: State, problems: Iterable[tuple[Ref, Problem]]) -> dict[Ref, StatusSummary]:
    by_owner = defaultdict(list)
    for owner, problem in problems:
        by_owner[owner].append(problem)
    return {
        owner: StatusSummary(state, found[0].reason, as_message(problem.message for problem in found))
        for owner, found in by_owner.items()
    }


async def _watch(
    clusters: ClusterManager, settings: Settings, query: Query, rows: Rows, output: Format
) -> NoReturn:
    """A terminal is redrawn. A pipe gets a line for each change."""
    shown: dict[Ref, StatusSummary] = {}
    with ExitStack() as stack:
        live = None
        if sys.stdout.isatty() and output in (Format.TABLE, Format.WIDE):
            from rich.live import Live

            live = stack.enter_context(Live(auto_refresh=False))
        has_headers = False
        while True:
            gone = [(ref, StatusSummary(State.DELETED)) for ref in sorted(shown.keys() - dict(rows).keys())]
            changed, shown = [row for row in rows if _differs(shown.get(row[0]), row[1])] + gone, dict(rows)
            if live:
                live.update(rich_table(*_table(rows, output)), refresh=True)
            elif output.is_data:
                for row in changed:
                    print_item(_as_json(row), output)
            elif output is Format.NAME:
                _print_names(changed)
            elif changed:
                # Laid out below the whole table, so that later lines keep to its columns.
                lines = plain_table(*_table([*rows, *changed], output)).split("\n")
                typer.echo("\n".join(([] if has_headers else lines[:1]) + lines[-len(changed) :]))
                has_headers = True
            await anyio.sleep(WATCH_SECONDS)
            try:
                rows = await _read_rows(clusters, settings, query)
            except KubeError as error:
                warn(error)


def _differs(shown: StatusSummary | None, summary: StatusSummary) -> bool:
    """A later use is no change, or a busy token would get a line at each look."""
    return shown is None or replace(shown, use=summary.use) != summary


def _print_names(rows: Rows) -> None:
    for ref, _ in rows:
        print_name(ref.kind, KINDS[ref.kind].group, ref.name)


def _table(rows: Rows, output: Format) -> tuple[tuple[str, ...], list[tuple[Cell, ...]]]:
    wide = output is Format.WIDE
    return (*_HEADERS, *(_WIDE_HEADERS if wide else ()), "DETAIL"), [_cells(row, wide) for row in rows]


def _cells(row: tuple[Ref, StatusSummary], wide: bool) -> tuple[Cell, ...]:
    ref, summary = row
    left = "" if summary.expires_at is None else _time_left(summary.expires_at - time.time())
    detail = ": ".join(filter(None, (summary.reason, summary.message)))
    expiry = summary.expires_at and rfc3339(summary.expires_at)
    used = summary.token_id and (summary.use or NOT_OBSERVED).brief(time.time())
    more = (summary.account, summary.secret, expiry, summary.token_id, used) if wide else ()
    return (
        ref.namespace,
        ref.kind,
        ref.name,
        Styled(summary.state, _STYLES.get(summary.state, "red")),
        left,
        *(each or "" for each in more),
        detail,
    )


def _time_left(seconds: float) -> str:
    if seconds <= 0:
        return "expired"
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.0f}s"


def _as_json(row: tuple[Ref, StatusSummary]) -> Json:
    ref, summary = row
    return {
        "kind": ref.kind,
        "namespace": ref.namespace,
        "name": ref.name,
        "state": summary.state,
        "reason": summary.reason,
        "message": summary.message,
        "serviceAccount": summary.account,
        "secretName": summary.secret,
        "tokenID": summary.token_id,
        "expiresAt": summary.expires_at and rfc3339(summary.expires_at),
    }
