"""Someone else's Secret, in which only the token is replaced: when that is refused, and how it ends."""

from tokenherd.model.adoptable import why_not_adopt
from tokenherd.model.events.reasons import Reason
from tokenherd.model.marks import MANAGED_BY, MARKS
from tokenherd.model.objects import Snapshot
from tokenherd.model.text import versioned_json
from tokenherd.model.tokens import DELIVERY
from tokenherd.planning.context import UNWATCHED_RECHECK, PlanContext
from tokenherd.planning.desired import Token
from tokenherd.planning.lookups import KeysWithoutToken
from tokenherd.planning.objects.writes import report_conflict, write
from tokenherd.planning.steps import Step


def may_adopt(context: PlanContext, token: Token) -> bool:
    """If not, the context says why."""
    ref, installation = token.secret, context.observed.installation
    secret = context.observed.get(ref)
    if secret is None:
        message = f"{ref} does not exist, and tokenherd does not make one that it is to adopt. Create it."
        context.blocked(Reason.SECRET_MISSING, ref, message)
    elif installation.owners_of(secret) - {context.inputs.owner} or installation.other_on(secret):
        report_conflict(context, secret, "Only one ManagedToken can keep a Secret's token.")
    elif versioned_json.is_later(secret.annotations.get(MARKS)):
        context.blocked(Reason.CONFLICT, ref, f"{ref} belongs to a later version of tokenherd.")
    elif why := why_not_adopt(secret):
        context.blocked(Reason.CONFLICT, ref, f"{ref} {why}.")
    else:
        return True
    context.requeue_at(context.now + UNWATCHED_RECHECK)
    return False


def has_tokens_to_replace(context: PlanContext, token: Token, secret: Snapshot) -> bool:
    """Asked before each write, so that nothing is minted for a key that cannot take it."""
    keys = token.template.keys
    lacking = context.observed.look_up(KeysWithoutToken(secret.ref, secret.version, tuple(keys.items())))
    for key in lacking or ():
        message = (
            f"The key {key} of {secret.ref} holds no token in the form {keys[key]}, so there is none to "
            "replace. Put one there, or correct secret.keys."
        )
        context.blocked(Reason.CONFLICT, secret.ref, message)
        context.requeue_at(context.now + UNWATCHED_RECHECK)
    return not lacking


def give_back(context: PlanContext, secret: Snapshot, reason: Reason) -> Step:
    labels = {MANAGED_BY: None} if secret.labels.get(MANAGED_BY) == "tokenherd" else {}
    metadata = {"labels": labels, "annotations": {MARKS: None, DELIVERY: None}}
    return write(context, secret.ref, secret, {"metadata": metadata}, reason)
