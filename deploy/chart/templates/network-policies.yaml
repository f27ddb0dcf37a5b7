{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $nats := dict "podSelector" (dict "matchLabels" (include "tokenherd.selector" (list . "nats") | fromYaml)) | toJson }}
{{- $dns := "{ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}, {port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]}" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tokenherd.metadata" (list . "services") | nindent 2 }}
spec:
  podSelector: {{- include "tokenherd.everyService" . | nindent 4 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- with $policy.metricsFrom }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: 8080}]
  {{- end }}
  {{- with $policy.egress }}
  egress:
    - {{ $dns }}
    - to: [{{ $nats }}]
      ports: [{port: 4222}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if .Values.nats.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tokenherd.metadata" (list . "nats") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "tokenherd.selector" (list . "nats") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {{- include "tokenherd.everyService" . | nindent 12 }}
        {{- with $policy.auditReadersFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      ports: [{port: 4222}]
    - from: [{{ $nats }}]
      ports: [{port: 6222}, {port: 8222}]
  egress:
    - {{ $dns }}
    - to: [{{ $nats }}]
      ports: [{port: 6222}, {port: 8222}]
{{- end }}
{{- end }}
