{{/* The services that are on, as a JSON list. An optional one is on if its values say `enabled`. */}}
{{- define "tokenherd.services" -}}
{{- $services := list "watcher" "reconciler" }}
{{- range list "scanner" "webhook" "forward" "collector" }}
{{- if (get $.Values . | default dict).enabled }}
{{- $services = append $services . }}
{{- end }}
{{- end }}
{{- toJson $services }}
{{- end }}

{{/*
Each service defines tokenherd.rights.NAME, the rules of its ClusterRole, which may be empty. It also defines
tokenherd.service.NAME, with what is particular to its pod: any of args, env, ports, volumeMounts,
volumes and strategy, `single: true` if two must never run at once, and `auditReader: true` for that login
to NATS. With `routes`, it gives those for each of several Deployments.
`lifecycle` is its container's, and `withoutNats: true` keeps the NATS login from it.
*/}}

{{- define "tokenherd.service.watcher" -}}
# One is stopped only when another is ready to take its clusters.
strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
{{- end }}

{{- define "tokenherd.service.reconciler" -}}
args: [{{ if not .Values.guard }}--no-guard{{ end }}]
env: {{ include "tokenherd.limits.env" . }}
{{- end }}
