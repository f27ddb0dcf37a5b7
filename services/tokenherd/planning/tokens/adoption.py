"""Someone else's Secret, in which only the token is replaced: when that is refused, and how it ends."""

from tokenherd.model.events.reasons import Reason
from tokenherd.model.marks import MANAGED_BY, MARKS
from tokenherd.model.objects import Snapshot
from tokenherd.model.text import versioned_json
from tokenherd.model.tokens import DELIVERY, LEGACY_TYPE
from tokenherd.planning.context import UNWATCHED_RECHECK, PlanContext
from tokenherd.planning.desired import Token
from tokenherd.planning.objects.writes import report_conflict, write
from tokenherd.planning.observed import KeysWithoutToken
from tokenherd.planning.steps import Step

# Of controllers that keep a Secret's token themselves, and may set no ownerReference.
_CONTROLLERS_LABELS = {
    "authentication.open-cluster-management.io/is-managed-serviceaccount": "Open Cluster Management",
    "reconcile.external-secrets.io/managed": "External Secrets",
    "resources.gardener.cloud/purpose": "Gardener",
}


def why_not_adopt(secret: Snapshot) -> str:
    """What follows the Secret's name in a refusal. Empty if its metadata gives no cause for one."""
    if secret.fields.get("type") == LEGACY_TYPE:
        return (
            f"is of the type {LEGACY_TYPE}, so another token in it would kill the present one at once, in "
            "every copy. Adopt the copies, or move its readers to a new ManagedToken, and then retire it"
        )
    if secret.terminating:
        return "is being deleted"
    if secret.fields.get("immutable"):
        return "is immutable, so its token cannot be replaced. Make it again without `immutable`"
    manager = secret.labels.get(MANAGED_BY, "tokenherd")
    controllers = (
        *(f"{ref.get('kind')} {ref.get('name')}" for ref in secret.owner_references if ref.get("controller")),
        *([f"{manager} (the label {MANAGED_BY})"] if manager != "tokenherd" else []),
        *(f"{name} (the label {key})" for key, name in _CONTROLLERS_LABELS.items() if key in secret.labels),
    )
    if controllers:
        return (
            f"is controlled by {controllers[0]}, which would write its own token back. "
            "Have it stop managing the Secret first"
        )
    return ""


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
