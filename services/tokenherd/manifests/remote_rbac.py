"""The account, and the least rights, that tokenherd needs on another cluster."""

from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.marks import PREFIX
from tokenherd.model.objects import Json

REMOTE_NAMESPACE = "tokenherd"
REMOTE_ACCESS = PREFIX + "remote-access"  # A label on each of these objects.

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


def remote_account(installation: str | None) -> str:
    """Each named installation gets an account of its own, so that one can be shut out alone."""
    return f"tokenherd-{installation or 'remote'}"


def remote_manifests(installation: str | None) -> list[Json]:
    """The Namespace, the ServiceAccount, the ClusterRole and its binding."""
    name, rbac = remote_account(installation), f"{RBAC_GROUP}/v1"

    def manifest(api_version: str, kind: str, **metadata: str) -> Json:
        return {
            "apiVersion": api_version,
            "kind": kind,
            "metadata": metadata | {"labels": {REMOTE_ACCESS: "true"}},
        }

    return [
        manifest("v1", "Namespace", name=REMOTE_NAMESPACE),
        manifest("v1", "ServiceAccount", name=name, namespace=REMOTE_NAMESPACE),
        manifest(rbac, "ClusterRole", name=name) | {"rules": _REMOTE_RULES},
        manifest(rbac, "ClusterRoleBinding", name=name)
        | {
            "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": REMOTE_NAMESPACE}],
        },
    ]
