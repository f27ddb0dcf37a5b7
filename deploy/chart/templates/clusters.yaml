{{- range $name, $cluster := .Values.clusters }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "tokenherd.name" (list $ "cluster") }}-{{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "tokenherd.labels" (list $ "cluster") | nindent 4 }}
    tokenherd.io/cluster: {{ quote $name }}
data:
  kubeconfig: {{ b64enc $cluster.kubeconfig | quote }}
{{- end }}
