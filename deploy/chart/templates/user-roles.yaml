{{- if and .Values.userRoles .Values.guard (has "managedtoken" .Values.sources) }}
{{- range .Files.Get "generated/user-roles.yaml" | splitList "\n---\n" | compact }}
---
{{ include "tokenherd.generated" (list $ (fromYaml .)) }}
{{- end }}
{{- end }}
