"""What an administrator installs first: the CRD, the guard, and users' rights on ManagedTokens."""

from tokenherd.manifests.admission import guard_for
from tokenherd.manifests.crd import managed_token_crd, managed_token_set_crd
from tokenherd.model.kinds import MANAGED_TOKEN, MANAGED_TOKEN_SET, RBAC_GROUP
from tokenherd.model.objects import Json

_READ = ["get", "list", "watch"]
_WRITE = ["create", "update", "patch", "delete", "deletecollection"]


def prerequisites(sources: tuple[str, ...], webhook: list[Json] | None = None) -> list[Json]:
    """In the order to apply them: the guard is there before anyone is given the right to write.

    `webhook` has its configurations, or none where the chart installs those. None is without the webhook.
    """
    if "managedtoken" not in sources:
        return [managed_token_crd(), *guard_for(sources)]
    guard = [*(webhook or ()), *guard_for((*sources, "managedtokenset"), webhook=webhook is not None)]
    return [managed_token_crd(), managed_token_set_crd(), *guard, *user_roles()]


def user_roles() -> list[Json]:
    """None on /status, which records the spec that was accepted."""
    return [
        _role("tokenherd-view", _READ, ("view", "edit", "admin")),
        _role("tokenherd-edit", _READ + _WRITE, ("edit", "admin")),
    ]


def _role(name: str, verbs: list[str], part_of: tuple[str, ...]) -> Json:
    labels = {f"{RBAC_GROUP}/aggregate-to-{role}": "true" for role in part_of}
    return {
        "apiVersion": f"{RBAC_GROUP}/v1",
        "kind": "ClusterRole",
        "metadata": {"name": name, "labels": labels},
        "rules": [
            {
                "apiGroups": [MANAGED_TOKEN.group],
                "resources": [MANAGED_TOKEN.plural, MANAGED_TOKEN_SET.plural],
                "verbs": verbs,
            }
        ],
    }
