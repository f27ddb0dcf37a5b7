{{- if and .Values.userRoles .Values.guard (has "managedtoken" .Values.sources) }}
{{ .Files.Get "generated/user-roles.yaml" }}
{{- end }}
