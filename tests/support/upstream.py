"""Other projects' APIs: minimal CRDs of our own, and objects as their controllers leave them."""

import yaml

from tokenherd.manifests.crd import rbac_definition_crd
from tokenherd.model.text.yaml import to_yaml

RBAC_GROUP = "rbac.authorization.k8s.io"
ADDON_GROUP = "addon.open-cluster-management.io"
ADDONS = f"managedclusteraddons.{ADDON_GROUP}"
DEFINITIONS = "rbacdefinitions.rbacmanager.reactiveops.io"
DEFINITION_CRD = to_yaml(rbac_definition_crd())
PULL_SECRETS = "rbacmanager.reactiveops.io/managed-pull-secrets"
ROLE_ANNOTATION = "iam.kubesphere.io/role"


def addon_crd(version):
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": anything,
        "subresources": {"status": {}},
    }
    names = {"kind": "ManagedClusterAddOn", "plural": "managedclusteraddons"}
    return yaml.safe_dump(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": ADDONS},
            "spec": {"group": ADDON_GROUP, "scope": "Namespaced", "names": names, "versions": [served]},
        }
    )


def set_driver(kube, where, driver, **more):
    if kube.resources["ManagedClusterAddOn"][0].endswith("v1alpha1"):
        signers = ["example.com/custom", "kubernetes.io/kube-apiserver-client"]
        status = {"kubeClientDriver": driver, "registrations": [{"signerName": name} for name in signers]}
    else:
        custom = {"type": "customSigner", "customSigner": {"signerName": "example.com/custom"}}
        status = {"registrations": [custom, {"type": "kubeClient", "kubeClient": {"driver": driver}}]}
    return kube.patch("ManagedClusterAddOn", where, {"status": status | more}, "/status")


def make_addon(kube, where, driver="token", **more):
    kube.create("ManagedClusterAddOn", where, spec={})
    return set_driver(kube, where, driver, **more)


def addon_labels(name):
    return {f"{ADDON_GROUP}/name": name, f"{ADDON_GROUP}/token-infrastructure": "true"}


def addon_rules(name):
    tokens = {"apiGroups": [""], "resources": ["serviceaccounts/token"]}
    return [
        tokens | {"verbs": ["create"], "resourceNames": [f"{name}-agent"]},
        tokens | {"verbs": ["subscribe"]},
    ]


def addon_subjects(cluster):
    names = (f"system:open-cluster-management:{cluster}", f"open-cluster-management:{cluster}")
    return [{"kind": "Group", "apiGroup": RBAC_GROUP, "name": name} for name in names]


def role_ref(name, kind="Role"):
    return {"apiGroup": RBAC_GROUP, "kind": kind, "name": name}


def controlled_by(owner):
    fields = {key: owner[key] for key in ("apiVersion", "kind")} | {
        k: owner["metadata"][k] for k in ("name", "uid")
    }
    return [fields | {"controller": True, "blockOwnerDeletion": True}]


def as_ocm_would(kube, namespace, name, bound_to=None):
    marks, role = {"labels": addon_labels(name)}, f"{name}-token-role"
    return [
        kube.create("ServiceAccount", f"{namespace}/{name}-agent", marks),
        kube.create("Role", f"{namespace}/{role}", marks, rules=addon_rules(name)),
        kube.create(
            "RoleBinding",
            f"{namespace}/{role}",
            marks,
            roleRef=role_ref(bound_to or role),
            subjects=addon_subjects(namespace),
        ),
    ]


def rbac_manager_marks(definition, **annotations):
    labels = {"rbac-manager": "reactiveops"}
    return {"labels": labels, "annotations": annotations, "ownerReferences": controlled_by(definition)}


def as_kubesphere_would(kube, account, role, suffix):
    namespace, name = account["metadata"]["namespace"], account["metadata"]["name"]
    marks = {
        "labels": {"iam.kubesphere.io/serviceaccount-ref": name},
        "ownerReferences": controlled_by(account),
    }
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
    return kube.create(
        "RoleBinding", f"{namespace}/{name}-{role}-{suffix}", marks, roleRef=role_ref(role), subjects=subjects
    )
