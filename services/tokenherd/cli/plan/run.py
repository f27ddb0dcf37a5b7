"""Making a forecast, and printing it."""

import difflib
from collections import Counter
from itertools import groupby

import anyio
import msgspec

from tokenherd.cli.connect import open_clusters
from tokenherd.dryrun.in_memory_cluster import as_manifest
from tokenherd.dryrun.run import DryRun, PlannedChange, dry_run
from tokenherd.model.marks import PREFIX
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.settings import Settings
from tokenherd.model.text.phrases import printable
from tokenherd.model.text.yaml import to_yaml
from tokenherd.model.tokens import delivery_in
from tokenherd.sources import enabled


def foresee(settings: Settings) -> DryRun:
    async def run() -> DryRun:
        async with open_clusters(settings) as clusters:
            return await dry_run(settings.name, enabled(settings.sources), clusters)

    return anyio.run(run)


def as_json(foreseen: DryRun) -> Json:
    changes = [
        {
            "action": change.action,
            "owner": _address(change.owner),
            "object": _address(change.ref),
            "before": _shown(change.before),
            "after": _shown(change.after),
        }
        for change in foreseen.changes
    ]
    problems, warnings = (
        [{"owner": _address(owner), "reason": each.reason, "message": each.message} for owner, each in found]
        for found in (foreseen.problems, foreseen.warnings)
    )
    return {"changes": changes, "problems": problems, "warnings": warnings}


def as_diff(foreseen: DryRun) -> str:
    lines = []
    for owner, changes in groupby(foreseen.changes, key=lambda change: change.owner):
        lines.append(f"# {owner}")
        for change in changes:
            lines += [f"{change.action} {_named(change)}", *_diff(change)]
        lines.append("")
    for owner, problem in foreseen.problems:
        lines.append(f"{problem.reason} for {owner}: {problem.message}")
    for owner, warning in foreseen.warnings:
        lines.append(f"warning: {warning.reason} for {owner}: {warning.message}")
    counts = [
        f"{number} to {action}" for action, number in Counter(c.action for c in foreseen.changes).items()
    ]
    counts += [f"{len(foreseen.problems)} in the way"] if foreseen.problems else []
    return "\n".join(map(printable, [*lines, f"{', '.join(counts)}." if counts else "Nothing to change."]))


def _named(change: PlannedChange) -> str:
    return f"{'the status of ' if change.ref == change.owner else ''}{change.ref}"


def _diff(change: PlannedChange) -> list[str]:
    before, after = (
        to_yaml(shown).splitlines() if shown else [] for shown in map(_shown, (change.before, change.after))
    )
    return [
        f"  {line}"
        for line in list(difflib.unified_diff(before, after, n=2))[2:]
        if not line.startswith("@@")
    ]


def _shown(seen: Snapshot | None) -> Json | None:
    """Without tokenherd's own bookkeeping, which is the same story on every object."""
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


def _address(ref: Ref) -> Json:
    return msgspec.structs.asdict(ref)
