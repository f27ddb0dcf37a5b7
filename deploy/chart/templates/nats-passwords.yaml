{{- /*
helm install and upgrade can read the cluster, so they make the passwords once and then keep them. helm template
cannot, and must give the same bytes each time. So there, a Job makes the Secret unless it exists.
*/}}
{{- if and .Values.nats.enabled (not .Values.nats.passwordSecret) }}
{{- if include "tokenherd.canReadCluster" . }}
apiVersion: v1
kind: Secret
metadata: {{- include "tokenherd.metadata" (list . "nats") | nindent 2 }}
data: {{- include "tokenherd.nats.passwords" . | nindent 2 }}
{{- else }}
{{- $it := list . "nats-passwords" }}
{{- $name := include "tokenherd.name" $it }}
{{- $secret := include "tokenherd.name" (list . "nats") }}
{{- $metadata := include "tokenherd.metadata" $it | fromYaml }}
{{- $hook := dict "argocd.argoproj.io/hook" "PreSync" "argocd.argoproj.io/hook-delete-policy" "BeforeHookCreation" }}
{{- $first := merge (dict "annotations" (merge (dict "argocd.argoproj.io/sync-wave" "-1") $hook)) $metadata | toYaml }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $first | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $first | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [patch], resourceNames: [{{ $secret }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $first | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- merge (dict "annotations" $hook) $metadata | toYaml | nindent 2 }}
spec:
  ttlSecondsAfterFinished: 120  # A Job cannot be edited, so it must be gone before the next version is applied.
  template:
    metadata:
      labels: {{- include "tokenherd.podLabels" $it | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- /* It runs where the reconcilers do, since it has their image. */}}
      {{- omit (include "tokenherd.pod" (list . "reconciler") | fromYaml) "topologySpreadConstraints" | toYaml | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      containers:
        - name: nats-passwords
          image: {{ include "tokenherd.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [nats-passwords, {{ $secret }}, --namespace, {{ quote .Release.Namespace }}]
          resources: {{- toYaml .Values.reconciler.resources | nindent 12 }}
          securityContext: {{- include "tokenherd.containerSecurity" . | nindent 12 }}
{{- end }}
{{- end }}
