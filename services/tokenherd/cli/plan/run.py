"""Prints the result of a dry run, as a diff or as JSON."""

import difflib
from collections import Counter
from itertools import groupby

import typer
from msgspec.structs import asdict

from tokenherd.cli.connect import open_clusters
from tokenherd.cli.options import Format
from tokenherd.cli.output import print_data
from tokenherd.dryrun.in_memory_cluster import as_manifest
from tokenherd.dryrun.run import DryRun, PlannedChange, dry_run
from tokenherd.model.marks import PREFIX
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.settings import Settings
from tokenherd.model.text.phrases import printable
from tokenherd.model.text.yaml import to_yaml
from tokenherd.model.tokens import delivery_in
from tokenherd.sources import enabled


async def print_plan(settings: Settings, output: Format) -> bool:
    """Returns whether there are no changes and no problems."""
    async with open_clusters(settings) as clusters:
        result = await dry_run(settings, enabled(settings.sources), clusters)
    for absent in result.not_served:
        typer.echo(f"note: the source {absent} has no CRD on this cluster, so it would do nothing", err=True)
    if output.is_data:
        print_data(_as_json(result), output)
    else:
        typer.echo(_as_diff(result))
    return not (result.changes or result.problems)


def _as_json(result: DryRun) -> Json:
    changes = [
        {
            "action": change.action,
            "owner": asdict(change.owner),
            "object": asdict(change.ref),
            "before": _manifest(change.before),
            "after": _manifest(change.after),
        }
        for change in result.changes
    ]
    problems, warnings = (
        [{"owner": asdict(owner), "reason": each.reason, "message": each.message} for owner, each in found]
        for found in (result.problems, result.warnings)
    )
    return {"changes": changes, "problems": problems, "warnings": warnings}


def _as_diff(result: DryRun) -> str:
    lines = []
    for owner, changes in groupby(result.changes, key=lambda change: change.owner):
        lines.append(f"# {owner}")
        for change in changes:
            part = "the status of " if change.ref == owner else ""
            lines += [f"{change.action} {part}{change.ref}", *_diff(change)]
        lines.append("")
    for owner, problem in result.problems:
        lines.append(f"{problem.reason} for {owner}: {problem.message}")
    for owner, warning in result.warnings:
        lines.append(f"warning: {warning.reason} for {owner}: {warning.message}")
    counts = [f"{number} to {action}" for action, number in Counter(c.action for c in result.changes).items()]
    counts += [f"{len(result.problems)} in the way"] if result.problems else []
    return "\n".join(map(printable, [*lines, f"{', '.join(counts)}." if counts else "Nothing to change."]))


def _diff(change: PlannedChange) -> list[str]:
    before, after = (
        to_yaml(shown).splitlines() if shown else []
        for shown in map(_manifest, (change.before, change.after))
    )
    lines = list(difflib.unified_diff(before, after, n=2))[2:]  # Without the file names.
    return [f"  {line}" for line in lines if not line.startswith("@@")]


def _manifest(seen: Snapshot | None) -> Json | None:
    """Without tokenherd's own labels and annotations, which every object has."""
    if seen is None:
        return None
    manifest = as_manifest(seen)
    metadata = manifest.pop("metadata")
    for part in ("labels", "annotations"):
        metadata[part] = {
            key: text for key, text in metadata.get(part, {}).items() if not key.startswith(PREFIX)
        }
    if delivery := delivery_in(seen):
        manifest["data"] = {
            "keys": list(delivery.keys),
            "token id": delivery.token.id,
            "layout": delivery.layout,
        }
    metadata = {key: value for key, value in metadata.items() if value}
    return ({"metadata": metadata} if metadata else {}) | manifest
