{{- define "tokenherd.service.webhook" -}}
args: ["--serve=:9443", --tls-cert=/etc/tokenherd/tls/tls.crt, --tls-key=/etc/tokenherd/tls/tls.key]
withoutNats: true
env: {{ include "tokenherd.limits.env" . }}
ports:
  - {name: webhook, containerPort: 9443}
# The API server goes on calling a pod for a moment after its deletion begins.
lifecycle: {preStop: {sleep: {seconds: 5}}}
volumeMounts:
  - {name: tls, mountPath: /etc/tokenherd/tls, readOnly: true}
volumes:
  - name: tls
    secret: {secretName: {{ include "tokenherd.webhook.secret" . }}, defaultMode: 288}  # 0440
{{- end }}

{{/* Helm and cert-manager each have a Secret of their own, so that one can take over from the other. */}}
{{- define "tokenherd.webhook.secret" -}}
{{ include "tokenherd.name" (list . (ternary "webhook-issued" "webhook-tls" (not (empty .Values.webhook.certManager)))) }}
{{- end }}

{{- define "tokenherd.rights.webhook" -}}
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, clusterroles, rolebindings, clusterrolebindings]
  verbs: [list, watch]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{ include "tokenherd.rights.webhookConfiguration" . }}
{{- end }}

{{- define "tokenherd.rights.webhookConfiguration" -}}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [tokenherd]
  verbs: [get]
{{- end }}

{{/* The limits that are set, as a JSON list of environment variables. */}}
{{- define "tokenherd.limits.env" -}}
{{- $limits := .Values.limits | default dict }}
{{- $env := list }}
{{- with $limits.maxLifetime }}
{{- $env = append $env (dict "name" "TOKENHERD_MAX_LIFETIME" "value" .) }}
{{- end }}
{{- range $key := list "allowLegacyTokens" "allowOtherAudiences" "allowNoEndDate" }}
{{- if not (dig $key true $limits) }}
{{- $env = append $env (dict "name" (print "TOKENHERD_" (snakecase $key | upper)) "value" "false") }}
{{- end }}
{{- end }}
{{- if and $env $limits.exemptNamespaces }}
{{- $env = append $env (dict "name" "TOKENHERD_EXEMPT_NAMESPACES" "value" (join "," $limits.exemptNamespaces)) }}
{{- end }}
{{- toJson $env }}
{{- end }}
