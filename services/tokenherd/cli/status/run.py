"""Prints the owners of every enabled source, in one table."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import NoReturn

import anyio
import msgspec
import typer

from tokenherd.cli.connect import open_clusters
from tokenherd.cli.output import (
    Cell,
    Styled,
    plain_table,
    print_json,
    print_line,
    print_table,
    rich_table,
    warn,
)
from tokenherd.dryrun.run import dry_run
from tokenherd.kube.client import NotServed
from tokenherd.kube.clusters.manager import ClusterManager
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.events import last_failures
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.kinds import MANAGED_TOKEN, Kind
from tokenherd.model.objects import Json
from tokenherd.model.refs import Ref
from tokenherd.model.settings import Settings
from tokenherd.model.text.times import rfc3339
from tokenherd.planning.rate_limits import ANOTHER_WRITER
from tokenherd.planning.status import State, StatusSummary, as_message
from tokenherd.sources import enabled

WATCH_SECONDS = 2
_HEADERS = ("NAMESPACE", "KIND", "NAME", "STATE", "TOKEN", "DETAIL")
_STYLES = {State.READY: "green", State.DISABLED: "dim"} | dict.fromkeys(
    (State.PENDING, State.DEGRADED, State.OVERDUE), "yellow"
)

Rows = list[tuple[Ref, StatusSummary]]


async def print_status(settings: Settings, namespace: str, watch: bool, as_json: bool) -> bool:
    async with open_clusters(settings) as clusters:
        rows = await _read_rows(clusters, settings, namespace)
        if watch:
            await _watch(clusters, settings, namespace, rows, as_json)
    if as_json:
        print_json(list(map(_as_json, rows)))
    elif rows:
        print_table(_HEADERS, map(_cells, rows))
    else:
        print_line(
            f"No owners in {namespace}. -A looks in every namespace." if namespace else "No owners.", err=True
        )
    return all(summary.state in (State.READY, State.DISABLED) for _, summary in rows)


async def _read_rows(clusters: ClusterManager, settings: Settings, namespace: str) -> Rows:
    sources, now, absent = enabled(settings.sources), time.time(), []
    summaries: dict[Ref, StatusSummary | None] = {}
    failures: dict[Ref, Problem] = {}
    for source in sources.values():
        events = await _failure_events(clusters, source.kind, namespace)
        try:
            async for page, _ in clusters.local.pages(
                source.kind, namespace if source.kind.namespaced else ""
            ):
                summaries |= {
                    owner.ref: source.summary(owner, now) for owner in page if source.is_active(owner)
                }
                failures |= {owner.ref: events[owner.uid] for owner in page if owner.uid in events}
        except NotServed as error:
            absent.append(error)
    if len(absent) == len(sources):
        raise TokenherdError(f"{absent[0]}: is tokenherd installed on this cluster?")
    # Some APIs have no status to read, so a dry run stands in for it.
    without_status = {ref.kind for ref, summary in summaries.items() if summary is None}
    planned = await _by_dry_run(clusters, settings, without_status) if without_status else {}
    rows = [
        (ref, summary or planned.get(ref, StatusSummary(State.READY))) for ref, summary in summaries.items()
    ]
    rows = [(ref, _with_failure(summary, failures.get(ref))) for ref, summary in rows]
    return sorted(rows, key=lambda row: (row[1].rank, row[0]))


async def _failure_events(clusters: ClusterManager, kind: Kind, namespace: str) -> dict[str, Problem]:
    """By owner UID. A ManagedToken has its failures in its status. For other kinds this is best effort."""
    with suppress(ApiError):
        return {} if kind is MANAGED_TOKEN else await last_failures(clusters.local, kind, namespace)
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
    result = await dry_run(settings.name, sources, clusters)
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
    clusters: ClusterManager, settings: Settings, namespace: str, rows: Rows, as_json: bool
) -> NoReturn:
    """A terminal is redrawn. A pipe gets a line for each change."""
    shown: dict[Ref, StatusSummary] = {}
    with ExitStack() as stack:
        live = None
        if sys.stdout.isatty() and not as_json:
            from rich.live import Live

            live = stack.enter_context(Live(auto_refresh=False))
        headers = _HEADERS
        while True:
            gone = [(ref, StatusSummary(State.DELETED)) for ref in sorted(shown.keys() - dict(rows).keys())]
            changed, shown = [row for row in rows if shown.get(row[0]) != row[1]] + gone, dict(rows)
            if live:
                live.update(rich_table(_HEADERS, map(_cells, rows)), refresh=True)
            elif changed and as_json:
                typer.echo(b"\n".join(msgspec.json.encode(_as_json(row)) for row in changed))
            elif changed:
                typer.echo(plain_table(headers, map(_cells, changed)))
                headers = ("",) * 6
            await anyio.sleep(WATCH_SECONDS)
            try:
                rows = await _read_rows(clusters, settings, namespace)
            except KubeError as error:
                warn(error)


def _cells(row: tuple[Ref, StatusSummary]) -> tuple[Cell, ...]:
    ref, summary = row
    left = "" if summary.expires_at is None else _time_left(summary.expires_at - time.time())
    detail = ": ".join(filter(None, (summary.reason, summary.message)))
    return (
        ref.namespace,
        ref.kind,
        ref.name,
        Styled(summary.state, _STYLES.get(summary.state, "red")),
        left,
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
        "tokenID": summary.token_id,
        "expiresAt": summary.expires_at and rfc3339(summary.expires_at),
    }
