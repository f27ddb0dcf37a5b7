{{/* The enabled sources as a JSON list, with the one that comes with managedtoken. */}}
{{- define "tokenherd.sources" -}}
{{ concat .Values.sources (ternary (list "managedtokenset") list (has "managedtoken" .Values.sources)) | toJson }}
{{- end }}

{{- define "tokenherd.rights.watcher" -}}
- apiGroups: [""]
  resources: [namespaces, serviceaccounts]
  verbs: [list, watch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, clusterroles, rolebindings, clusterrolebindings]
  verbs: [list, watch]
{{- if has "managedtoken" .Values.sources }}
- apiGroups: [tokenherd.io]
  resources: [managedtokens, managedtokensets]
  verbs: [list, watch]
# It lists only Secrets with tokenherd's label, but RBAC cannot say so.
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
- nonResourceURLs: [/openid/v1/jwks]
  verbs: [get]
{{- end }}
{{- if has "addon" .Values.sources }}
- apiGroups: [addon.open-cluster-management.io]
  resources: [managedclusteraddons]
  verbs: [list, watch]
{{- end }}
{{- if has "rbacdefinition" .Values.sources }}
- apiGroups: [rbacmanager.reactiveops.io]
  resources: [rbacdefinitions]
  verbs: [list, watch]
{{- end }}
{{- end }}

{{- define "tokenherd.rights.reconciler" -}}
- apiGroups: [""]
  resources: [namespaces, serviceaccounts]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  verbs: [get, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles]
  verbs: [get, bind]
{{- range include "tokenherd.sources" . | fromJsonArray }}
# For the source {{ . }}.
{{ include (printf "tokenherd.rights.%s" .) $ }}
{{- with $.Files.Get (printf "generated/guard-%s.yaml" .) }}
# To see that its guard stands.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  {{- $names := list }}
  {{- range splitList "\n---\n" . }}
  {{- $names = append $names (fromYaml .).metadata.name }}
  {{- end }}
  resourceNames: {{ uniq $names | toJson }}
  verbs: [get]
{{- end }}
{{- end }}
{{- end }}

{{/* To tell a deleted owner from a deleted CRD. */}}
{{- define "tokenherd.rights.crd" -}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [{{ . }}]
  verbs: [get]
{{- end }}

{{- define "tokenherd.rights.managedtoken" -}}
{{ include "tokenherd.rights.crd" "managedtokens.tokenherd.io" }}
# To see that the admission webhook is in force, wherever it runs.
{{ include "tokenherd.rights.webhookConfiguration" . }}
- apiGroups: [tokenherd.io]
  resources: [managedtokens]
  verbs: [get, list]
- apiGroups: [tokenherd.io]
  resources: [managedtokens/status]
  verbs: [patch]
# To find the privileged ones, whose ManagedTokens may name a ServiceAccount that is about to be deleted.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list]
- apiGroups: [""]
  resources: [serviceaccounts, secrets]
  verbs: [get, create, patch, delete]
- apiGroups: [""]
  resources: [serviceaccounts/token]
  verbs: [create]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, clusterroles, clusterrolebindings]
  verbs: [get, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, clusterroles]
  verbs: [escalate]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  verbs: [bind]
# To tell whether a token's signing key is retired.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- nonResourceURLs: [/openid/v1/jwks]
  verbs: [get]
# For spec.preflight.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get]
# For spec.preflight, and to tell whether a bound role exists.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, clusterroles, rolebindings, clusterrolebindings]
  verbs: [list]
# For spec.restart.
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: [get, patch]
- apiGroups: [external-secrets.io]
  resources: [pushsecrets]
  verbs: [get, patch]
{{- end }}

{{- define "tokenherd.rights.managedtokenset" -}}
{{ include "tokenherd.rights.crd" "managedtokensets.tokenherd.io" }}
- apiGroups: [tokenherd.io]
  resources: [managedtokensets]
  verbs: [get]
- apiGroups: [tokenherd.io]
  resources: [managedtokensets/status]
  verbs: [patch]
- apiGroups: [tokenherd.io]
  resources: [managedtokens]
  verbs: [create, patch, delete]
# The guard asks this of whoever writes a child for another cluster.
- apiGroups: [tokenherd.io]
  resources: [clusters]
  verbs: [use]
{{- end }}

{{- define "tokenherd.rights.addon" -}}
{{ include "tokenherd.rights.crd" "managedclusteraddons.addon.open-cluster-management.io" }}
- apiGroups: [addon.open-cluster-management.io]
  resources: [managedclusteraddons]
  verbs: [get, list]
- apiGroups: [addon.open-cluster-management.io]
  resources: [managedclusteraddons/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles]
  verbs: [create, patch, delete, escalate]
{{- end }}

{{- define "tokenherd.rights.rbacdefinition" -}}
{{ include "tokenherd.rights.crd" "rbacdefinitions.rbacmanager.reactiveops.io" }}
- apiGroups: [rbacmanager.reactiveops.io]
  resources: [rbacdefinitions]
  verbs: [get, list]
# Where admission checks ownerReferences, as on OpenShift, blockOwnerDeletion needs this.
- apiGroups: [rbacmanager.reactiveops.io]
  resources: [rbacdefinitions/finalizers]
  verbs: [update]
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterrolebindings]
  verbs: [get, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  verbs: [bind]
{{- end }}

{{- define "tokenherd.rights.kubesphere" -}}
# Where admission checks ownerReferences, as on OpenShift, blockOwnerDeletion needs this.
- apiGroups: [""]
  resources: [serviceaccounts/finalizers]
  verbs: [update]
{{- end }}
