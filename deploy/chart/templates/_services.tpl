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
tokenherd.service.NAME, with what is particular to its pod: any of args, env, ports, volumeMounts and
volumes, and `single: true` if two must never run at once. `lifecycle` is its container's, and
`withoutNats: true` keeps the NATS login from it.
*/}}

{{- define "tokenherd.service.watcher" -}}
# Two watchers at once cause delay. Renewals go on with none.
single: true
{{- end }}

{{- define "tokenherd.service.reconciler" -}}
args: [{{ if not .Values.guard }}--no-guard{{ end }}]
env: {{ include "tokenherd.limits.env" . }}
{{- end }}
