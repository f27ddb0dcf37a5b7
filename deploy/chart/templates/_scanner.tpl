{{- define "tokenherd.service.scanner" -}}
# Two would publish each event twice.
single: true
env:
  - {name: TOKENHERD_EXPIRING_WITHIN, value: {{ .Values.scanner.expiringWithin | default "168h" | quote }}}
{{- end }}

{{- define "tokenherd.rights.scanner" -}}
- apiGroups: [""]
  resources: [secrets, configmaps, serviceaccounts]
  verbs: [get, list, watch]
# A token can be bound to these.
- apiGroups: [""]
  resources: [pods, nodes]
  verbs: [get, list]
- nonResourceURLs: [/openid/v1/jwks]
  verbs: [get]
{{- end }}
