"""The labels, annotations and ownerReferences that tokenherd keeps on its objects."""

from collections.abc import Iterable

from msgspec.structs import replace

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.marks import ADOPTED, MARKS, SEAL, Marks
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import fingerprint
from tokenherd.planning.context import PlanContext


def metadata_for(
    context: PlanContext, ref: Ref, seen: Snapshot | None = None, marks: Marks | None = None
) -> Json:
    """Our labels and annotations, and the ownerReferences if they must change."""
    installation, me = context.observed.installation, context.inputs.owner
    marks = marks or installation.mark(ref, me)
    if context.desired.orphan or marks.outlives:
        mine = {me.key} if context.desired.orphan and me.key in marks.owners else set()
        marks = replace(marks, outlives=tuple(sorted({*marks.outlives} - {me.key} | mine)))
    labels = installation.labels(ref) | (context.desired.labels if me.key in marks.owners else {})
    if (token := context.desired.token) and token.template.adopt and ref == token.secret:
        # With a seal, it would pass for one that we made if its annotations were wiped.
        del labels[SEAL]
        marks = replace(marks, object=ADOPTED + ref.key)
    metadata: Json = {"labels": labels, "annotations": {MARKS: versioned_json.dump(marks)}}
    before = list(seen.owner_references) if seen else []
    if (references := _owner_references(context, before, marks)) != before:
        metadata["ownerReferences"] = references
    return metadata


def with_declared(
    context: PlanContext,
    ref: Ref,
    seen: Snapshot | None,
    marks: Marks,
    labels: dict[str, str],
    annotations: dict[str, str],
) -> Json:
    """Our metadata, with the labels and annotations that the owner declares, and null for dropped ones."""
    by_label, label_patch = _declared(context, ref, marks.labels, labels)
    by_annotation, annotation_patch = _declared(context, ref, marks.annotations, annotations)
    ours = metadata_for(context, ref, seen, replace(marks, labels=by_label, annotations=by_annotation))
    return ours | {
        "labels": label_patch | ours["labels"],
        "annotations": annotation_patch | ours["annotations"],
    }


def _declared(
    context: PlanContext, ref: Ref, by_owner: dict[str, dict[str, str]], asked: dict[str, str]
) -> tuple[dict[str, dict[str, str]], Json]:
    """For labels or annotations: the new record in the marks, and a merge patch.

    Of owners that disagree about a key, the first keeps it. It is taken out when the last one drops it.
    """
    if not (by_owner or asked):
        return by_owner, {}
    me, mine = context.inputs.owner.key, {key: fingerprint(value, length=8) for key, value in asked.items()}
    others = {owner: keys for owner, keys in by_owner.items() if owner != me}
    for owner, keys in others.items():
        for key in [key for key, hashed in mine.items() if keys.get(key, hashed) != hashed]:
            del mine[key]
            message = f"{Ref.from_key(owner)} gives {key} on {ref} another value. Make the two agree."
            context.problems.append(Problem(Reason.CONFLICT, f"{ref.key} {key}", message))
    dropped = set(by_owner.get(me, ())).difference(mine, *others.values())
    record = dict(sorted((others | {me: dict(sorted(mine.items()))} if mine else others).items()))
    return record, dict.fromkeys(sorted(dropped)) | {key: asked[key] for key in mine}


def _owner_references(context: PlanContext, before: list[Json], marks: Marks) -> list[Json]:
    """The garbage collector would delete a shared account with any one owner that it refers to."""
    me = context.inputs.owner
    if marks.owners != (me.key,):
        owners = {(owner.kind, owner.name) for owner in filter(None, map(Ref.from_key, marks.owners))}
        owners.add((me.kind, me.name))
        return [other for other in before if (other.get("kind"), other.get("name")) not in owners]
    if not (context.desired.controlled and context.owner):
        return before
    ours = {
        "apiVersion": context.owner.api_version or context.source.kind.api_version(),
        "kind": me.kind,
        "name": me.name,
        "uid": context.owner.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
    others = [other for other in before if (other.get("kind"), other.get("name")) != (me.kind, me.name)]
    return before if ours in before else [*others, ours]


def lacks(seen: Snapshot, metadata: Json) -> bool:
    """Whether some of our labels or annotations are missing or altered. Others' do not matter."""
    pairs: Iterable[tuple[dict[str, str], Json]] = (
        (seen.labels, metadata["labels"]),
        (seen.annotations, metadata["annotations"]),
    )
    altered = any(have.get(key) != value for have, want in pairs for key, value in want.items())
    return altered or "ownerReferences" in metadata
