{{- define "tokenherd.nats.passwordSecret" -}}
{{ .Values.nats.passwordSecret | default (include "tokenherd.name" (list . "nats")) | quote }}
{{- end }}

{{/* Empty under helm template, and so under Argo CD. */}}
{{- define "tokenherd.canReadCluster" -}}
{{ if lookup "v1" "ServiceAccount" .Release.Namespace "" }}true{{ end }}
{{- end }}

{{/* The data of the chart's own Secret: as it is on the cluster, else new. It is drawn once a rendering. */}}
{{- define "tokenherd.nats.passwords" -}}
{{- if not (hasKey .Values.nats "drawn") }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "tokenherd.name" (list . "nats"))).data | default dict }}
{{- $drawn := dict }}
{{- range list "services" "audit" "routes" }}
{{- $_ := set $drawn . (get $kept . | default (randAlphaNum 40 | b64enc)) }}
{{- end }}
{{- $_ := set .Values.nats "drawn" $drawn }}
{{- end }}
{{- toYaml .Values.nats.drawn }}
{{- end }}

{{/* Pods read the passwords as they start, so all must restart when those change. */}}
{{- define "tokenherd.podAnnotations" -}}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- if and .Values.nats.enabled (not .Values.nats.passwordSecret) (include "tokenherd.canReadCluster" .) }}
{{- $_ := set $annotations "checksum/passwords" (include "tokenherd.nats.passwords" . | sha256sum) }}
{{- end }}
{{- toYaml $annotations }}
{{- end }}

{{/* The files that the services need to reach NATS: by variable, a Secret and its key. */}}
{{- define "tokenherd.nats.files" -}}
{{- if .Values.nats.enabled }}
{{- with .Values.nats.tlsSecret }}
NATS_CA: [{{ quote . }}, ca.crt]
{{- end }}
{{- else }}
{{- with .Values.externalNats.credentialsSecret }}
NATS_CREDS: [{{ quote . }}, user.creds]
{{- end }}
{{- with .Values.externalNats.caSecret }}
NATS_CA: [{{ quote . }}, ca.crt]
{{- end }}
{{- with .Values.externalNats.clientCertificateSecret }}
NATS_CERT: [{{ quote . }}, tls.crt]
NATS_KEY: [{{ quote . }}, tls.key]
{{- end }}
{{- end }}
{{- end }}

{{- define "tokenherd.nats.env" -}}
{{- if .Values.nats.enabled -}}
- name: NATS_URL
  value: nats://{{ include "tokenherd.name" (list . "nats") }}.{{ .Release.Namespace }}.svc:4222
- name: NATS_USER
  value: {{ if .auditReader }}audit{{ else }}tokenherd{{ end }}
- name: NATS_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ include "tokenherd.nats.passwordSecret" . }}, key: {{ if .auditReader }}audit{{ else }}services{{ end }}}
- name: TOKENHERD_STREAM_REPLICAS
  value: {{ quote .Values.nats.replicas }}
{{- else -}}
- name: NATS_URL
  value: {{ required "with nats.enabled=false, set externalNats.url" .Values.externalNats.url | quote }}
- name: TOKENHERD_STREAM_REPLICAS
  value: {{ quote .Values.externalNats.streamReplicas }}
{{- with .Values.externalNats.passwordSecret }}
- name: NATS_USER
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: username}
- name: NATS_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: password}
{{- end }}
{{- end }}
{{- range $variable, $file := include "tokenherd.nats.files" . | fromYaml }}
- name: {{ $variable }}
  value: /etc/tokenherd/nats/{{ last $file }}
{{- end }}
{{- end }}

{{- define "tokenherd.nats.config" -}}
{{- $tls := `tls { cert_file: "/etc/tls/tls.crt", key_file: "/etc/tls/tls.key", ca_file: "/etc/tls/ca.crt" }` -}}
listen: "0.0.0.0:4222"
http: "0.0.0.0:8222"
jetstream {
  store_dir: "/data"
  {{- /* NATS 2.9 does not start with this setting. */}}
  {{- if and .Values.nats.syncInterval (not (regexMatch `:2\.9([.@-]|$)` .Values.nats.image)) }}
  sync_interval: {{ quote .Values.nats.syncInterval }}
  {{- end }}
}
include accounts.conf
{{- if .Values.nats.tlsSecret }}
{{ $tls }}
{{- end }}
{{- if gt (int .Values.nats.replicas) 1 }}
server_name: $SERVER_NAME
cluster {
  name: tokenherd
  listen: "0.0.0.0:6222"
  no_advertise: true
  authorization { user: routes, password: $ROUTES_PASSWORD }
  routes: $ROUTES
  {{- if .Values.nats.tlsSecret }}
  {{ $tls }}
  {{- end }}
}
{{- end }}
{{ end }}
