# The accounts and rights that the two services need. The tests run them under exactly these.
apiVersion: v1
kind: Namespace
metadata:
  name: tokenherd
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tokenherd-watcher
  namespace: tokenherd
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tokenherd-reconciler
  namespace: tokenherd
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tokenherd-watcher
rules:
  - nonResourceURLs: [/openid/v1/jwks]
    verbs: [get]
  # It lists only Secrets with tokenherd's label, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [namespaces, serviceaccounts, secrets]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [tokenherd.io]
    resources: [managedtokens]
    verbs: [list, watch]
  - apiGroups: [addon.open-cluster-management.io]
    resources: [managedclusteraddons]
    verbs: [list, watch]
  - apiGroups: [rbacmanager.reactiveops.io]
    resources: [rbacdefinitions]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tokenherd-reconciler
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts, secrets]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts/token, events]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterrolebindings]
    verbs: [get, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    verbs: [escalate, bind]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    verbs: [bind]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - nonResourceURLs: [/openid/v1/jwks]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles, rolebindings, clusterrolebindings]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get, patch]
  # To tell a deleted owner from a deleted CRD.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - managedtokens.tokenherd.io
      - managedclusteraddons.addon.open-cluster-management.io
      - rbacdefinitions.rbacmanager.reactiveops.io
    verbs: [get]
  - apiGroups: [tokenherd.io]
    resources: [managedtokens]
    verbs: [get, list]
  - apiGroups: [tokenherd.io]
    resources: [managedtokens/status]
    verbs: [patch]
  - apiGroups: [addon.open-cluster-management.io]
    resources: [managedclusteraddons]
    verbs: [get, list]
  - apiGroups: [addon.open-cluster-management.io]
    resources: [managedclusteraddons/status]
    verbs: [patch]
  - apiGroups: [rbacmanager.reactiveops.io]
    resources: [rbacdefinitions]
    verbs: [get, list]
  # Where admission checks ownerReferences, as on OpenShift, blockOwnerDeletion needs these.
  - apiGroups: [rbacmanager.reactiveops.io]
    resources: [rbacdefinitions/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [serviceaccounts/finalizers]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tokenherd-watcher
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tokenherd-watcher
subjects:
  - kind: ServiceAccount
    name: tokenherd-watcher
    namespace: tokenherd
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tokenherd-reconciler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tokenherd-reconciler
subjects:
  - kind: ServiceAccount
    name: tokenherd-reconciler
    namespace: tokenherd
---
# To read the Secrets that register other clusters.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tokenherd-reconciler
  namespace: tokenherd
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tokenherd-reconciler
  namespace: tokenherd
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tokenherd-reconciler
subjects:
  - kind: ServiceAccount
    name: tokenherd-reconciler
    namespace: tokenherd
