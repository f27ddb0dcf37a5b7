{{- range $service := include "tokenherd.services" . | fromJsonArray }}
{{- $it := list $ $service }}
{{- $name := include "tokenherd.name" $it }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
  {{- with ($.Values.serviceAccount | default dict).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- $rules := include (printf "tokenherd.rights.%s" $service) $ }}
{{- if $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "tokenherd.labels" $it | nindent 4 }}
rules: {{- $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "tokenherd.labels" $it | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
{{- if and .Values.name (has "managedtoken" .Values.sources) }}
{{- $it := list . "reconciler" }}
{{- $name := include "tokenherd.name" $it }}
---
# To read the Secrets that register other clusters.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
