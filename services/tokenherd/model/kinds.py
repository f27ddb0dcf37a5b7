"""The Kubernetes kinds that tokenherd reads or writes."""

from msgspec import Struct

from tokenherd.model.refs import LOCAL, Ref, is_dns_label

RBAC_GROUP = "rbac.authorization.k8s.io"
LEGACY_ACCOUNT_NAME = "kubernetes.io/service-account.name"
LEGACY_ACCOUNT_UID = "kubernetes.io/service-account.uid"
ROTATE, REVOKE, REVOKE_TOKEN = "tokenherd.io/rotate", "tokenherd.io/revoke", "tokenherd.io/revoke-token"
REQUESTS = (ROTATE, REVOKE, REVOKE_TOKEN)
AUTHOR = "tokenherd.io/author"
AUTHORSHIP = (AUTHOR, *(f"{request}-{part}" for request in REQUESTS for part in ("author", "reason")))
FIELD_MANAGERS = "fieldManagers"  # Among the fields of a snapshot, for a kind that has authors.
KUBESPHERE_ROLE = "iam.kubesphere.io/role"
MANAGED_PULL_SECRETS = "rbacmanager.reactiveops.io/managed-pull-secrets"


class Kind(Struct, frozen=True):
    name: str
    group: str
    versions: tuple[str, ...]  # The first that the cluster serves is used.
    plural: str
    fields: tuple[str, ...] = ()  # What a planner reads, besides metadata.
    namespaced: bool = True
    custom: bool = False  # Served by a CRD, which may come and go.
    annotations: tuple[str, ...] = ()  # Those of others that a planner reads.

    def api_version(self, version: str | None = None) -> str:
        version = version or self.versions[0]
        return f"{self.group}/{version}" if self.group else version

    @property
    def definition(self) -> str:
        return f"{self.plural}.{self.group}"


NAMESPACE = Kind("Namespace", "", ("v1",), "namespaces", namespaced=False)
ACCOUNT = Kind(
    "ServiceAccount",
    "",
    ("v1",),
    "serviceaccounts",
    ("imagePullSecrets", "automountServiceAccountToken", "secrets"),
    annotations=(KUBESPHERE_ROLE, MANAGED_PULL_SECRETS),
)
SECRET = Kind("Secret", "", ("v1",), "secrets", ("type", "immutable"), annotations=(LEGACY_ACCOUNT_UID,))
ROLE = Kind("Role", RBAC_GROUP, ("v1",), "roles", ("rules",))
CLUSTER_ROLE = Kind("ClusterRole", RBAC_GROUP, ("v1",), "clusterroles", ("rules",), namespaced=False)
ROLE_BINDING = Kind("RoleBinding", RBAC_GROUP, ("v1",), "rolebindings", ("roleRef", "subjects"))
CLUSTER_ROLE_BINDING = Kind(
    "ClusterRoleBinding",
    RBAC_GROUP,
    ("v1",),
    "clusterrolebindings",
    ("roleRef", "subjects"),
    namespaced=False,
)
DEFINITION = Kind(
    "CustomResourceDefinition", "apiextensions.k8s.io", ("v1",), "customresourcedefinitions", namespaced=False
)
MANAGED_TOKEN = Kind(
    "ManagedToken",
    "tokenherd.io",
    ("v1alpha1",),
    "managedtokens",
    ("spec", "status"),
    custom=True,
    annotations=(*REQUESTS, *AUTHORSHIP),
)
MANAGED_TOKEN_SET = Kind(
    "ManagedTokenSet",
    "tokenherd.io",
    ("v1alpha1",),
    "managedtokensets",
    ("spec", "status"),
    custom=True,
    annotations=(AUTHOR,),
)
# The stored version comes first, since reading it needs no conversion webhook.
ADDON = Kind(
    "ManagedClusterAddOn",
    "addon.open-cluster-management.io",
    ("v1alpha1", "v1beta1"),
    "managedclusteraddons",
    ("status",),
    custom=True,
)
RBAC_DEFINITION = Kind(
    "RBACDefinition",
    "rbacmanager.reactiveops.io",
    ("v1beta1",),
    "rbacdefinitions",
    ("rbacBindings",),
    namespaced=False,
    custom=True,
)
WORKLOADS = tuple(
    Kind(name, "apps", ("v1",), f"{name.lower()}s", ("spec",))
    for name in ("Deployment", "StatefulSet", "DaemonSet")
)
PUSH_SECRET = Kind("PushSecret", "external-secrets.io", ("v1alpha1",), "pushsecrets")
# Not an object, but followed like one: the ids of the keys that a cluster publishes.
SIGNING_KEYS = Kind("SigningKeys", "", ("v1",), "signingkeys", namespaced=False)
# Nor are these objects. An owner can depend on them, and a reconciler publishes when they change.
CLUSTER_STATE, GUARD_STATE = "Cluster", "Guard"
NAMESPACE_SELECTOR = "NamespaceSelector"  # Likewise. It changes when other namespaces match it.

MAX_NAME_LENGTH = 2048  # The API server puts no limit on the name of a role or a binding.
MANAGED = (ACCOUNT, SECRET, ROLE, ROLE_BINDING, CLUSTER_ROLE, CLUSTER_ROLE_BINDING)
OWNED = (*MANAGED, MANAGED_TOKEN)  # The last, only by a set.
ONLY_FOR_TOKENS = (SECRET, CLUSTER_ROLE)  # No source but ManagedToken needs the right to read these.
KINDS = {
    kind.name: kind
    for kind in (
        NAMESPACE,
        *MANAGED,
        DEFINITION,
        MANAGED_TOKEN,
        MANAGED_TOKEN_SET,
        ADDON,
        RBAC_DEFINITION,
        *WORKLOADS,
        PUSH_SECRET,
        SIGNING_KEYS,
    )
}


def signing_keys_of(cluster: str) -> Ref:
    return Ref(cluster, SIGNING_KEYS.name, "", "jwks")


def cluster_state(name: str) -> Ref:
    return Ref(LOCAL, CLUSTER_STATE, "", name)


def guard_state(owner_kind: str) -> Ref:
    return Ref(LOCAL, GUARD_STATE, "", owner_kind)


def lists_only_ours(cluster: str, kind: Kind) -> bool:
    """Other people's Secrets are never listed. Nor is their RBAC on other clusters, which may be many."""
    return kind is SECRET or (cluster != LOCAL and kind.group == RBAC_GROUP)


def could_own(ref: Ref) -> bool:
    return ref.cluster == LOCAL and can_exist(ref) and len(ref.name) <= 253


def can_exist(ref: Ref) -> bool:
    """False for an address that no object can have. Marks and messages can hold anything."""
    kind = KINDS.get(ref.kind)
    return (
        kind is not None
        and is_dns_label(ref.cluster)
        and (is_dns_label(ref.namespace) if kind.namespaced else not ref.namespace)
        and len(ref.name) <= MAX_NAME_LENGTH
        and ref.name not in ("", ".", "..")
        and "/" not in ref.name
        and "%" not in ref.name
    )
