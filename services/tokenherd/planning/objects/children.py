"""The ManagedTokens of a set. Each is an owner itself, so only its spec and metadata are kept here."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from tokenherd.model.api.managedtoken import Spec
from tokenherd.model.events.reasons import Reason
from tokenherd.model.marks import Marks
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import fingerprint
from tokenherd.planning.audit.events import why_write
from tokenherd.planning.context import PlanContext
from tokenherd.planning.desired import Child
from tokenherd.planning.objects.metadata import lacks, with_declared
from tokenherd.planning.objects.writes import can_create, cancel_pending_delete, report_conflict, write
from tokenherd.planning.steps import Step


def ensure_children(context: PlanContext) -> Iterator[Step]:
    for child in context.desired.children:
        seen = context.observed.get(child.ref)
        if seen is None:
            if can_create(context, child.ref):
                yield from _keep(context, child, None)
        elif not context.ownership.owns(seen, asked_for=True):
            report_conflict(context, seen, "Delete it, or set template.metadata.name to another name.")
        elif not seen.terminating:
            yield from _keep(context, child, seen)


def has_spec(seen: Snapshot, spec: Json) -> bool:
    """Whatever defaults the API server has filled in."""
    try:
        return msgspec.convert(seen.fields.get("spec") or {}, Spec) == msgspec.convert(spec, Spec)
    except ValueError:
        return False


def _keep(context: PlanContext, child: Child, seen: Snapshot | None) -> Iterator[Step]:
    installation, held = context.observed.installation, (seen.fields.get("spec") or {}) if seen else {}
    blank = installation.mark(child.ref, context.inputs.owner)
    before: Marks = (seen and installation.marks_on(seen)) or blank
    # Someone may disable one child in an incident. Only they enable it again.
    by_hand = bool(held.get("disabled")) and not before.disabled
    spec = child.spec | {"disabled": True} if by_hand else child.spec
    marks = replace(
        before,
        owners=blank.owners,
        template=fingerprint(versioned_json.dump(child)),
        disabled=bool(spec.get("disabled")) and not by_hand,
    )
    body = {"metadata": with_declared(context, child.ref, seen, marks, child.labels, child.annotations)}
    if not (seen and has_spec(seen, spec)):
        body["spec"] = _merge_patch(held, spec)
    if seen and "spec" not in body and not lacks(seen, body["metadata"]):
        yield from cancel_pending_delete(context, seen)
        return
    # A cluster's labels can change what the template gives, with no change to the set.
    is_asked = before.template not in ("", marks.template)
    yield write(
        context,
        child.ref,
        seen,
        body,
        Reason.SPEC_CHANGED if is_asked else why_write(context, child.ref, seen),
    )


def _merge_patch(have: Json, want: Json) -> Json:
    nested = {
        key: _merge_patch(have[key], value)
        for key, value in want.items()
        if isinstance(value, dict) and isinstance(have.get(key), dict)
    }
    return dict.fromkeys(have) | want | nested
