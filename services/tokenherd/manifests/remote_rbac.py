"""The account, and the least rights, that tokenherd needs on another cluster."""

from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.objects import Json

_KEPT = ["get", "list", "watch", "create", "patch", "delete"]
_REMOTE_RULES = [
    {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]},
    {"apiGroups": [""], "resources": ["serviceaccounts", "secrets"], "verbs": _KEPT},
    {"apiGroups": [""], "resources": ["serviceaccounts/token"], "verbs": ["create"]},
    {
        "apiGroups": [RBAC_GROUP],
        "resources": ["roles", "clusterroles", "rolebindings", "clusterrolebindings"],
        "verbs": _KEPT,
    },
    {"apiGroups": [RBAC_GROUP], "resources": ["roles", "clusterroles"], "verbs": ["escalate", "bind"]},
    # To tell when a signing key was retired.
    {"apiGroups": ["authentication.k8s.io"], "resources": ["tokenreviews"], "verbs": ["create"]},
    {"nonResourceURLs": ["/openid/v1/jwks"], "verbs": ["get"]},
]


def remote_manifests(installation: str | None) -> list[Json]:
    """Each named installation gets an account of its own, so that one can be shut out alone."""
    namespace, name = "tokenherd", f"tokenherd-{installation or 'remote'}"
    rbac = f"{RBAC_GROUP}/v1"
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}},
        {"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": name}, "rules": _REMOTE_RULES},
        {
            "apiVersion": rbac,
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name},
            "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        },
    ]
