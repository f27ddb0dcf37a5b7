"""Saving an object that is wanted again from a deletion that is already on its way."""

from collections.abc import Iterator

from tokenherd.model.reasons import Reason
from tokenherd.model.snapshot import Snapshot
from tokenherd.planning.draft import Draft
from tokenherd.planning.steps import Step, Write


def reprieve(draft: Draft, seen: Snapshot, **details: object) -> Iterator[Step]:
    """The worker that planned the deletion may only be paused. A new resourceVersion makes it fail."""
    if seen.ref in draft.world.doomed:
        notice = draft.write_notice(seen.ref, seen, Reason.DELETION_ABANDONED, **details)
        yield Write(ref=seen.ref, seen=seen, body={"metadata": {}}, notices=(notice,))
