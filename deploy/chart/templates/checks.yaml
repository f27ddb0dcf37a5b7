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
