"""Access that ends at a set time. `tokens/renewal.py` keeps each token from outliving it."""

from msgspec.structs import replace

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.text.times import rfc3339
from tokenherd.planning.audit.events import report
from tokenherd.planning.context import PlanContext
from tokenherd.planning.desired import DesiredState


def as_of_now(context: PlanContext, desired: DesiredState) -> DesiredState:
    """From its end on, an owner wants no grant and no token. The account and the Secret stay."""
    token, before = desired.token, context.before
    context.state.expired_at = None
    if token is None or token.ends_at is None:
        return desired
    if context.server_now < token.ends_at:
        context.requeue_at_server_time(token.ends_at)
        return desired
    end, context.state.expired_at = rfc3339(token.ends_at), token.ends_at
    message = f"Its access ended at {end}. To bring it back, set a later spec.expiresAt."
    context.problems.insert(0, Problem(Reason.EXPIRED, token.secret.key, message))
    is_known = before.expired_at == token.ends_at if before.owner_uid else context.from_status.expired
    if not is_known:
        assert context.owner
        uid, identity = context.owner.uid, f"{context.owner.uid} {context.owner.generation} {end}"
        report(context, "access.expired", context.owner.ref, uid, Reason.EXPIRED, identity, expires_at=end)
    return replace(
        desired,
        rbac=(),
        token=replace(token, expired=True, grants={}, preflight=None),
        formerly=desired.formerly | desired.refs,
        problems=(),
    )
