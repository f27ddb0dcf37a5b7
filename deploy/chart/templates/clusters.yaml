{{- range $name, $cluster := .Values.clusters }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "tokenherd.name" (list $ "cluster") }}-{{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  {{- $own := include "tokenherd.labels" (list $ "cluster") | fromYaml }}
  labels: {{- merge (dict "tokenherd.io/cluster" $name) $own ($cluster.labels | default dict) | toYaml | nindent 4 }}
data:
  kubeconfig: {{ b64enc $cluster.kubeconfig | quote }}
{{- end }}
