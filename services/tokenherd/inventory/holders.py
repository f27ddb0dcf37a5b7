"""Names what an object is to its users. This never decides what is searched."""

from collections.abc import Mapping

from tokenherd.model.marks import MANAGED_BY
from tokenherd.model.tokens import LEGACY_TYPE

HELM_RELEASE = "Helm release"

_BY_TYPE = {
    LEGACY_TYPE: "legacy token Secret",
    "mirror.linkerd.io/remote-kubeconfig": "Linkerd link",
    "fleet.cattle.io/cluster-registration-values": "Fleet registration",
    "kubernetes.io/dockercfg": "image pull Secret",
    "kubernetes.io/dockerconfigjson": "image pull Secret",
}
# Each takes the label's value. The first that fits wins.
_BY_LABEL = {
    "cluster.x-k8s.io/cluster-name": "Cluster API cluster {}",
    "authentication.open-cluster-management.io/is-managed-serviceaccount": "OCM ManagedServiceAccount",
    "resources.gardener.cloud/purpose": "Gardener {}",
    "jenkins.io/credentials-type": "Jenkins credential",
    "reconcile.fluxcd.io/watch": "Flux Secret",
    "kustomize.toolkit.fluxcd.io/name": "applied by Flux Kustomization {}",
    "helm.toolkit.fluxcd.io/name": "applied by Flux HelmRelease {}",
    MANAGED_BY: "managed by {}",
}


def holder_of(type_: str, labels: Mapping[str, str], data: Mapping[str, bytes | None]) -> str:
    """Empty if nothing says."""
    if labels.get("argocd.argoproj.io/secret-type") == "cluster":
        # A Secret's data is shown only if it is too short to be a token.
        name = data.get("name") or b""
        return f"Argo CD cluster {name.decode(errors='replace') if len(name) <= 63 else ''}".strip()
    if labels.get("owner") == "helm" and "name" in labels:
        return f"{HELM_RELEASE} {labels['name']}, revision {labels.get('version', '?')}"
    if labels.get("istio/multiCluster") == "true":
        return f"Istio remote cluster {next(iter(data), '')}".strip()
    named = (words.format(labels[label]) for label, words in _BY_LABEL.items() if label in labels)
    return _BY_TYPE.get(type_) or next(named, "")
