"""A verdict for people to read."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from tokenherd.model.permissions import Missing, Subject, Verdict
from tokenherd.model.text.phrases import counted, printable, some_of
from tokenherd.preflight.report.cluster_admin import route_to_admin
from tokenherd.preflight.report.text import target

_HEADING = (" ", "RESOURCE", "NAME", "VERBS", "NEEDED BY")
_WIDEST_COLUMN = 64  # One long name should not push every other line apart.


def table(verdict: Verdict, subject: Subject, objects: int) -> str:
    who, what = printable(str(subject)), counted(objects, "object")
    if verdict.allowed:
        lines = [f"{who} has every permission that it needs to install {what}."]
    else:
        lines = [f"{who} lacks {counted(len(verdict.missing), 'permission')} to install {what}."]
    for namespace, entries in groupby(verdict.missing, lambda each: each.namespace):
        lines += ["", f"In namespace {printable(namespace)}" if namespace else "Cluster-wide"]
        lines += _aligned([_HEADING, *_rows(entries)])
    if verdict.warnings:
        lines += ["", *(f"! {printable(warning)}" for warning in verdict.warnings)]
    return "\n".join(lines)


def _rows(missing: Iterable[Missing]) -> Iterator[tuple[str, ...]]:
    by_target = sorted(missing, key=lambda each: each.non_resource_url)
    for _, group in groupby(by_target, lambda e: (e.non_resource_url, e.api_group, e.resource, e.name)):
        entries = list(group)
        first = entries[0].permission
        verbs = [each.verb for each in entries]
        causes = list(dict.fromkeys(because for each in entries for because in each.because))
        yield (
            "!" if any(route_to_admin(each.permission) for each in entries) else " ",
            printable(target(first)),
            printable(first.name or "-"),
            "*" if "*" in verbs else printable(",".join(verbs)),
            printable(some_of(causes, 2)),
        )


def _aligned(rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for mark, *cells in rows:
        yield f"{mark} {'  '.join(map(str.ljust, cells, widths[1:]))}".rstrip()
