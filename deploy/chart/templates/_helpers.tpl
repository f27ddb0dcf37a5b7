{{/* Short enough for the suffixes that are added to it, and those that a StatefulSet adds. */}}
{{- define "tokenherd.fullname" -}}
{{- $name := .Release.Name | replace "." "-" }}
{{- $stem := .Values.nameOverride | default "tokenherd" }}
{{- $name = ternary $name (printf "%s-%s" $stem $name) (and (contains $stem $name) (regexMatch "^[a-z]" $name)) }}
{{- if gt (len $name) 40 }}
{{- $name = printf "%s-%s" (trunc 31 $name | trimSuffix "-") (sha256sum .Release.Name | trunc 8) }}
{{- end }}
{{- .Values.fullnameOverride | default $name }}
{{- end }}

{{/* Takes the root and an image. global.imageRegistry takes the place of the image's registry, if it names one. */}}
{{- define "tokenherd.fromRegistry" -}}
{{- $image := last . }}
{{- with ((first .).Values.global | default dict).imageRegistry }}
{{- $image = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $image "") }}
{{- end }}
{{- quote $image }}
{{- end }}

{{- define "tokenherd.image" -}}
{{- $image := .Values.image }}
{{- $version := ternary (printf "@%s" $image.digest) (printf ":%s" ($image.tag | default .Chart.AppVersion)) (ne $image.digest "") }}
{{- include "tokenherd.fromRegistry" (list . (print $image.repository $version)) }}
{{- end }}

{{/* Takes the root and a manifest from generated/, and adds commonLabels. */}}
{{- define "tokenherd.generated" -}}
{{- $labels := (first .).Values.commonLabels }}
{{- merge (last .) (ternary (dict) (dict "metadata" (dict "labels" (deepCopy ($labels | default dict)))) (empty $labels)) | toYaml }}
{{- end }}

{{/* From here to tokenherd.pod, each takes a list: the root, then a component. */}}
{{- define "tokenherd.name" -}}
{{ include "tokenherd.fullname" (first .) }}-{{ last . }}
{{- end }}

{{- define "tokenherd.selector" -}}
app.kubernetes.io/name: tokenherd
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "tokenherd.labels" -}}
{{ include "tokenherd.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- with omit ((first .).Values.commonLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" "app.kubernetes.io/version" "app.kubernetes.io/managed-by" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "tokenherd.metadata" -}}
name: {{ include "tokenherd.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "tokenherd.labels" . | nindent 2 }}
{{- end }}

{{- define "tokenherd.podLabels" -}}
{{ merge (include "tokenherd.labels" . | fromYaml) (first .).Values.podLabels | toYaml }}
{{- end }}

{{/* What all pods have in common. */}}
{{- define "tokenherd.pod" -}}
{{- $values := (first .).Values }}
{{- $own := get $values (last .) -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- with $values.podSecurityContext }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- $ownPods := dict "labelSelector" (dict "matchLabels" (include "tokenherd.selector" . | fromYaml)) }}
{{- $overNodes := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
topologySpreadConstraints:
  {{- range $values.topologySpreadConstraints | default (list $overNodes) }}
  - {{ ternary . (merge (deepCopy .) $ownPods) (hasKey . "labelSelector") | toJson }}
  {{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with $own.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $own.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- $tolerations := $own.tolerations | default list }}
{{- if hasKey $own "rescheduleAfterSeconds" }}
{{- range list "not-ready" "unreachable" }}
{{- $taint := dict "key" (printf "node.kubernetes.io/%s" .) "operator" "Exists" "effect" "NoExecute" }}
{{- $tolerations = append $tolerations (set $taint "tolerationSeconds" $own.rescheduleAfterSeconds) }}
{{- end }}
{{- end }}
{{- with $tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "tokenherd.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "tokenherd.everyService" -}}
matchLabels:
  app.kubernetes.io/name: tokenherd
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
matchExpressions:
  - {key: app.kubernetes.io/component, operator: In, values: {{ include "tokenherd.services" . }}}
{{- end }}
