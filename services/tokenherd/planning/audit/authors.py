"""Who asked for what an event reports."""

import msgspec
from msgspec.structs import replace

from tokenherd.model.api.authors import SPEC, authorship_in, reason_in
from tokenherd.model.api.cluster_labels import ClusterLabels
from tokenherd.model.events.reasons import Reason
from tokenherd.model.events.types import Author, EventData
from tokenherd.model.kinds import FIELD_MANAGERS, MANAGED_TOKEN_SET, REVOKE, REVOKE_TOKEN, ROTATE
from tokenherd.model.objects import Snapshot
from tokenherd.planning.context import PlanContext
from tokenherd.planning.lookups import OwnUsername, RegisteredClusters, WebhookVersion
from tokenherd.planning.status import status_of


def with_author(context: PlanContext, what: str, data: EventData) -> EventData:
    owner = context.owner
    if owner is None or context.gone:  # Whoever wrote the spec did not ask for its deletion.
        return data
    request = _request_behind(context, owner, what, data)
    if request in context.from_status.handled:
        return data  # Whoever may edit the token's records can have a request carried out again.
    author = _verified(context, owner, request) if request else author_of_spec(context)
    manager = None if author else owner.fields.get(FIELD_MANAGERS, {}).get(request or SPEC)
    reason = request and reason_in(owner.annotations, request)
    return replace(data, author=author, field_manager=manager, request_reason=reason or None)


def author_of_spec(context: PlanContext) -> Author | None:
    return _author_of(context, context.owner) if context.owner else None


def _author_of(context: PlanContext, owner: Snapshot) -> Author | None:
    """The status keeps it once it is verified, so it outlasts a change of the webhook's configuration."""
    kept = status_of(owner).get("author")
    if kept and kept.get("generation") == owner.generation:
        return msgspec.convert(kept, Author)
    writer = _verified(context, owner, SPEC)
    parent = _set_behind(context, owner, writer) if writer and owner is context.owner else None
    return _author_of(context, parent) if parent else writer


def _set_behind(context: PlanContext, owner: Snapshot, writer: Author) -> Snapshot | None:
    """Anyone can write marks, so tokenherd must have written the spec, and the set must ask for just that."""
    observed = context.observed
    sets = (ref for ref in observed.installation.owners_of(owner) if ref.kind == MANAGED_TOKEN_SET.name)
    ref = min(sets, default=None)
    if ref is None or writer.username != observed.look_up(OwnUsername()):
        return None
    # The cache first, since a live read fails once the set's CRD is gone.
    parent = observed.get(ref) and observed.get_live(ref)
    clusters = observed.look_up(RegisteredClusters()) or ClusterLabels()
    return parent if parent and context.source.is_asked_for_by(parent, owner, clusters) else None


def _verified(context: PlanContext, owner: Snapshot, part: str) -> Author | None:
    about = str(owner.generation) if part == SPEC else owner.annotations.get(part, "")
    claimed = authorship_in(owner.annotations, part, about)
    if not (claimed and claimed.webhook):
        return None
    in_force = context.observed.look_up(WebhookVersion(claimed, about))
    return claimed.author if claimed.webhook == in_force else None


def _request_behind(context: PlanContext, owner: Snapshot, what: str, data: EventData) -> str | None:
    if data.reason == Reason.ROTATION_REQUESTED:
        return ROTATE
    if data.reason != Reason.REVOCATION_REQUESTED:
        return None
    killed = data.token_id if what == "token.revoked" else data.previous_token_id
    is_named = (killed or context.from_status.token_id) == owner.annotations.get(REVOKE_TOKEN, "")
    return REVOKE_TOKEN if is_named else REVOKE
