"""What registers another cluster on the hub: a Secret, and a ManagedToken that renews its credential."""

import base64
from collections.abc import Mapping

from tokenherd.manifests.remote_rbac import REMOTE_NAMESPACE, remote_account
from tokenherd.model.kinds import ACCOUNT, MANAGED_TOKEN, SECRET
from tokenherd.model.marks import CLUSTER_LABEL, PREFIX, PRIVILEGED
from tokenherd.model.objects import Endpoint, Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.desired import SecretTemplate
from tokenherd.planning.tokens.secret import kubeconfig_for

# Annotations. A cluster is identified by the UID of its namespace kube-system.
CLUSTER_UID = PREFIX + "cluster-uid"  # On the registration Secret.
ADDRESS_GIVEN = PREFIX + "address-given"  # Likewise: its address came from --server.
HUB_UID = PREFIX + "hub-uid"  # On tokenherd's account on the other cluster.


def secret_name(cluster: str) -> str:
    return f"cluster-{cluster}"


def credential_name(cluster: str) -> str:
    return f"{cluster}-access"


def privileged_namespace(namespace: str) -> Json:
    metadata = {"name": namespace, "labels": {PRIVILEGED: "true"}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def bootstrap_data(cluster: str, installation: str, endpoint: Endpoint, token: str) -> Json:
    account = Ref(cluster, ACCOUNT.name, REMOTE_NAMESPACE, remote_account(installation))
    kubeconfig = kubeconfig_for(SecretTemplate(account, endpoint), token, None)
    return {"kubeconfig": base64.b64encode(kubeconfig.encode()).decode()}


def registration_secret(cluster: str, namespace: str, labels: Mapping[str, str | None], data: Json) -> Json:
    kept = {key: value for key, value in labels.items() if value is not None}
    metadata = {
        "name": secret_name(cluster),
        "namespace": namespace,
        "labels": kept | {CLUSTER_LABEL: cluster},
    }
    return {"apiVersion": "v1", "kind": SECRET.name, "metadata": metadata, "data": data}


def own_credential(cluster: str, namespace: str, installation: str) -> Json:
    account = {"name": remote_account(installation), "namespace": REMOTE_NAMESPACE, "create": False}
    return {
        "apiVersion": MANAGED_TOKEN.api_version(),
        "kind": MANAGED_TOKEN.name,
        "metadata": {"name": credential_name(cluster), "namespace": namespace},
        "spec": {
            "cluster": cluster,
            "serviceAccount": account,
            # It is renewed with a fifth of its life left, so it outlasts an outage of six days.
            "token": {"lifetime": "720h", "overlap": "10m"},
            "secret": {"labels": {CLUSTER_LABEL: cluster}},
        },
    }


def cluster_of(owner: Snapshot) -> str:
    return str(owner.fields["spec"].get("cluster") or LOCAL)


def is_own_credential(owner: Snapshot) -> bool:
    """Whether the ManagedToken's Secret registers the cluster that its ServiceAccount is on."""
    label = (owner.fields["spec"].get("secret", {}).get("labels") or {}).get(CLUSTER_LABEL)
    return bool(label == cluster_of(owner) != LOCAL)
