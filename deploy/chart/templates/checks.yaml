{{- if and .Values.clusters (not .Values.name) }}
{{- fail "clusters needs name, to tell this installation from others" }}
{{- end }}
{{- if and .Values.clusters (not (has "managedtoken" .Values.sources)) }}
{{- fail "clusters needs the source managedtoken" }}
{{- end }}
{{- if and .Values.nats.enabled .Values.externalNats.url }}
{{- fail "externalNats.url needs nats.enabled=false" }}
{{- end }}
{{- if contains "@" .Values.externalNats.url }}
{{- fail "externalNats.url would show its login in every pod: use externalNats.passwordSecret" }}
{{- end }}
{{- if and .Values.externalNats.passwordSecret .Values.externalNats.credentialsSecret }}
{{- fail "externalNats.passwordSecret and credentialsSecret are two logins: set only one" }}
{{- end }}
{{- $webhook := (.Values.webhook | default dict).enabled }}
{{- if and $webhook (not (and .Values.guard (has "managedtoken" .Values.sources))) }}
{{- fail "webhook.enabled needs the guard and the source managedtoken" }}
{{- end }}
{{- if and (include "tokenherd.limits.env" . | fromJsonArray) (not $webhook) }}
{{- fail "limits needs webhook.enabled, which enforces them" }}
{{- end }}
{{- if and .Values.extraVolumeMounts (not .Values.extraVolumes) }}
{{- fail "extraVolumeMounts needs extraVolumes" }}
{{- end }}
