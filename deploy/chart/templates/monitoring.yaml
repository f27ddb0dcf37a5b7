{{- $it := list . "metrics" }}
apiVersion: v1
kind: Service
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # A service that waits for NATS has the most to tell.
  selector:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: {{ quote .Release.Name }}
  # By name, so that it leaves out the NATS pods, which have no such port.
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if .Values.monitoring.enabled }}
{{- $metadata := merge (include "tokenherd.metadata" $it | fromYaml) (dict "labels" .Values.monitoring.labels) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "tokenherd.selector" $it | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ quote .Values.monitoring.interval }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $metadata | nindent 2 }}
{{- $ours := printf `job="tokenherd", namespace=%q` .Release.Namespace }}
spec: {{- .Files.Get "files/alerts.yaml" | replace `job="tokenherd"` $ours | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $labelled := dict "labels" (dict "grafana_dashboard" "1") }}
  {{- merge (include "tokenherd.metadata" (list . "dashboard") | fromYaml) $labelled | toYaml | nindent 2 }}
data:
  tokenherd.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
