"""Which Secrets cannot be adopted, and what to do about each."""

from tokenherd.model.marks import MANAGED_BY
from tokenherd.model.objects import Snapshot
from tokenherd.model.tokens import LEGACY_TYPE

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
    controllers = (
        *(f"{ref.get('kind')} {ref.get('name')}" for ref in secret.owner_references if ref.get("controller")),
        *(f"{name} (the label {key})" for key, name in _CONTROLLERS_LABELS.items() if key in secret.labels),
    )
    if controllers:
        return (
            f"is controlled by {controllers[0]}, which would write its own token back. "
            "Move its readers to a new ManagedToken's Secret"
        )
    manager = secret.labels.get(MANAGED_BY) or "tokenherd"
    if manager == "tokenherd":
        return ""
    # Adoption needs this label for itself, and only people can know whether it is still true.
    unlabel = f"`kubectl label secret {secret.ref.name} -n {secret.ref.namespace} {MANAGED_BY}-`"
    if manager.lower() == "helm":
        return (
            "is controlled by Helm, whose next upgrade would write the old token back. Annotate it with "
            "helm.sh/resource-policy=keep, or Helm will delete it; upgrade to a release without it; "
            f"and then run {unlabel}"
        )
    return (
        f"is labelled as managed by {manager}, which may write the old token back. "
        f"Once that neither writes nor prunes it, run {unlabel}"
    )
