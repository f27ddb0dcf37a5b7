{{- /* A single pod gets none: it would either allow everything or block a node's drain. */}}
{{- $webhook := .Values.webhook | default dict }}
{{- range $component, $replicas := dict "webhook" (and $webhook.enabled $webhook.replicas) "watcher" .Values.watcher.replicas "reconciler" .Values.reconciler.replicas "nats" (ternary .Values.nats.replicas 0 .Values.nats.enabled) }}
{{- if gt (int $replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tokenherd.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tokenherd.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
