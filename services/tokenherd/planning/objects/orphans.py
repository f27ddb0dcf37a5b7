"""What outlives an owner that asked for that.

There are no finalizers, so the request is kept in each object's marks, where it can be read once the owner is
gone. A released object keeps those marks with no owner in them, and a new owner of that name takes it back.
"""

from msgspec.structs import replace

from tokenherd.model.events.reasons import Reason
from tokenherd.model.marks import MARKS
from tokenherd.model.objects import Snapshot
from tokenherd.model.text import versioned_json
from tokenherd.planning.context import PlanContext
from tokenherd.planning.objects.writes import write
from tokenherd.planning.steps import Step


def is_orphaned(context: PlanContext, seen: Snapshot) -> bool:
    marks = context.observed.installation.marks_on(seen) if context.gone else None
    return marks is not None and context.inputs.owner.key in marks.outlives


def release(context: PlanContext, seen: Snapshot, **details: object) -> Step:
    """Only tokenherd's own labels go. What the owner declared of an account stays, as someone else's."""
    installation, me = context.observed.installation, context.inputs.owner.key
    marks = installation.marks_on(seen)
    assert marks
    marks = replace(
        marks,
        owners=tuple(owner for owner in marks.owners if owner != me),
        adopters=tuple(owner for owner in marks.adopters if owner != me),
        pull_secrets={owner: names for owner, names in marks.pull_secrets.items() if owner != me},
        labels={owner: keys for owner, keys in marks.labels.items() if owner != me},
        annotations={owner: keys for owner, keys in marks.annotations.items() if owner != me},
    )
    labels = {} if marks.owners else dict.fromkeys(installation.labels(seen.ref))
    metadata = {"labels": labels, "annotations": {MARKS: versioned_json.dump(marks)}}
    return write(context, seen.ref, seen, {"metadata": metadata}, Reason.ORPHANED, **details)
