{{- /*
These are templates, so that an upgrade updates them. Uninstalling keeps them: deleting a CRD deletes its
objects, and without the guard anything could be written for the next install to honour.
*/}}
{{- $files := list }}
{{- if .Values.crds.install }}
{{- if has "managedtoken" .Values.sources }}
{{- $files = append $files "managedtoken.crd.yaml" }}
{{- $files = append $files "managedtokenset.crd.yaml" }}
{{- end }}
{{- if .Values.crds.rbacDefinition }}
{{- $files = append $files "rbacdefinition.crd.yaml" }}
{{- end }}
{{- range ternary (include "tokenherd.sources" . | fromJsonArray) list .Values.guard }}
{{- $withWebhook := and (eq . "managedtoken") ($.Values.webhook | default dict).enabled }}
{{- $files = append $files (printf "guard-%s%s.yaml" . (ternary "-webhook" "" (not (empty $withWebhook)))) }}
{{- end }}
{{- end }}
{{- range $files }}
{{- range $.Files.Get (printf "generated/%s" .) | splitList "\n---\n" | compact }}
---
{{ include "tokenherd.generated" (list $ (merge (fromYaml .) (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))))) }}
{{- end }}
{{- end }}
