{{- if (.Values.collector | default dict).enabled }}
{{- $it := list . "collector" }}
apiVersion: v1
kind: Service
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
spec:
  type: {{ .Values.collector.service.type }}
  {{- with .Values.collector.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "tokenherd.selector" $it | nindent 4 }}
  ports:
    - {name: audit, port: 443, targetPort: audit}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "tokenherd.selector" $it | nindent 6 }}
  policyTypes: [Ingress]
  # From anywhere, since the chart cannot know your API servers' addresses.
  ingress:
    - ports: [{port: 8443}]
{{- end }}
{{- end }}
