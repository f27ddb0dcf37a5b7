"""The owners of every enabled source, in one table."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import NoReturn

import anyio
import msgspec
import typer

from tokenherd.cli.connect import open_fleet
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
from tokenherd.dryrun.run import forecast
from tokenherd.kube.client import NotServed
from tokenherd.kube.clusters.manager import Fleet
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
from tokenherd.planning.status import Standing, State, as_message
from tokenherd.sources import enabled

WATCH_SECONDS = 2
_HEADERS = ("NAMESPACE", "KIND", "NAME", "STATE", "TOKEN", "DETAIL")
_STYLES = {State.READY: "green", State.DISABLED: "dim"} | dict.fromkeys(
    (State.PENDING, State.DEGRADED, State.OVERDUE), "yellow"
)

Rows = list[tuple[Ref, Standing]]


async def show(settings: Settings, namespace: str, watch: bool, as_json: bool) -> bool:
    async with open_fleet(settings) as fleet:
        rows = await _survey(fleet, settings, namespace)
        if watch:
            await _watch(fleet, settings, namespace, rows, as_json)
    if as_json:
        print_json(list(map(_as_json, rows)))
    elif rows:
        print_table(_HEADERS, map(_cells, rows))
    else:
        print_line(
            f"No owners in {namespace}. -A looks in every namespace." if namespace else "No owners.", err=True
        )
    return all(standing.state in (State.READY, State.DISABLED) for _, standing in rows)


async def _survey(fleet: Fleet, settings: Settings, namespace: str) -> Rows:
    sources, now, absent = enabled(settings.sources), time.time(), []
    standings: dict[Ref, Standing | None] = {}
    failures: dict[Ref, Problem] = {}
    for source in sources.values():
        told = await _failures_told(fleet, source.kind, namespace)
        try:
            async for page, _ in fleet.home.pages(source.kind, namespace if source.kind.namespaced else ""):
                standings |= {
                    owner.ref: source.standing(owner, now) for owner in page if source.is_active(owner)
                }
                failures |= {owner.ref: told[owner.uid] for owner in page if owner.uid in told}
        except NotServed as error:
            absent.append(error)
    if len(absent) == len(sources):
        raise TokenherdError(f"{absent[0]}: is tokenherd installed on this cluster?")
    # These APIs have no status to read, so the planner is asked.
    mute = {ref.kind for ref, standing in standings.items() if standing is None}
    planned = await _by_forecast(fleet, settings, mute) if mute else {}
    rows = [(ref, standing or planned.get(ref, Standing(State.READY))) for ref, standing in standings.items()]
    rows = [(ref, _with_failure(standing, failures.get(ref))) for ref, standing in rows]
    return sorted(rows, key=lambda row: (row[1].rank, row[0]))


async def _failures_told(fleet: Fleet, kind: Kind, namespace: str) -> dict[str, Problem]:
    """A ManagedToken's status says it all. For the others this only adds to the answer, so it may fail."""
    with suppress(ApiError):
        return {} if kind is MANAGED_TOKEN else await last_failures(fleet.home, kind, namespace)
    return {}


def _with_failure(standing: Standing, failure: Problem | None) -> Standing:
    """No dry run sees that a policy refuses a write, or that another writer undoes it."""
    if failure and (standing.state is State.PENDING or failure.message.startswith(ANOTHER_WRITER)):
        return Standing(State.FAILING, failure.reason, failure.message)
    return standing


async def _by_forecast(fleet: Fleet, settings: Settings, kinds: set[str]) -> dict[Ref, Standing]:
    sources = {kind: source for kind, source in enabled(settings.sources).items() if kind in kinds}
    foreseen = await forecast(settings.name, sources, fleet)
    pending = Standing(State.PENDING, "", "Changes are waiting: see `tokenherd plan`.")
    return (
        _standings(State.READY, foreseen.warnings)
        | {change.owner: pending for change in foreseen.changes}
        | _standings(
            State.DEGRADED, (each for each in foreseen.warnings if each[1].reason != Reason.CANNOT_CHECK)
        )
        | _standings(State.FAILING, foreseen.problems)
    )


def _standings(state: State, problems: Iterable[tuple[Ref, Problem]]) -> dict[Ref, Standing]:
    by_owner = defaultdict(list)
    for owner, problem in problems:
        by_owner[owner].append(problem)
    return {
        owner: Standing(state, found[0].reason, as_message(problem.message for problem in found))
        for owner, found in by_owner.items()
    }


async def _watch(fleet: Fleet, settings: Settings, namespace: str, rows: Rows, as_json: bool) -> NoReturn:
    """A terminal is redrawn. A pipe gets a line for each change."""
    shown: dict[Ref, Standing] = {}
    with ExitStack() as stack:
        live = None
        if sys.stdout.isatty() and not as_json:
            from rich.live import Live

            live = stack.enter_context(Live(auto_refresh=False))
        headers = _HEADERS
        while True:
            gone = [(ref, Standing(State.DELETED)) for ref in sorted(shown.keys() - dict(rows).keys())]
            news, shown = [row for row in rows if shown.get(row[0]) != row[1]] + gone, dict(rows)
            if live:
                live.update(rich_table(_HEADERS, map(_cells, rows)), refresh=True)
            elif news and as_json:
                typer.echo(b"\n".join(msgspec.json.encode(_as_json(row)) for row in news))
            elif news:
                typer.echo(plain_table(headers, map(_cells, news)))
                headers = ("",) * 6
            await anyio.sleep(WATCH_SECONDS)
            try:
                rows = await _survey(fleet, settings, namespace)
            except KubeError as error:
                warn(error)


def _cells(row: tuple[Ref, Standing]) -> tuple[Cell, ...]:
    ref, standing = row
    left = "" if standing.expires_at is None else _span(standing.expires_at - time.time())
    detail = ": ".join(filter(None, (standing.reason, standing.message)))
    return (
        ref.namespace,
        ref.kind,
        ref.name,
        Styled(standing.state, _STYLES.get(standing.state, "red")),
        left,
        detail,
    )


def _span(seconds: float) -> str:
    if seconds <= 0:
        return "expired"
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.0f}s"


def _as_json(row: tuple[Ref, Standing]) -> Json:
    ref, standing = row
    return {
        "kind": ref.kind,
        "namespace": ref.namespace,
        "name": ref.name,
        "state": standing.state,
        "reason": standing.reason,
        "message": standing.message,
        "tokenID": standing.token_id,
        "expiresAt": standing.expires_at and rfc3339(standing.expires_at),
    }
