{{/* One Deployment for each route, so that an endpoint that is down delays no other. */}}
{{- define "tokenherd.service.forward" -}}
routes:
  {{- range $name, $route := required "forward.enabled needs forward.routes" (.Values.forward.routes | default nil) }}
  {{ quote $name }}:
    auditReader: true
    args:
      - --durable={{ $name }}
      {{- range $flag := list "format" "namespace" "since" }}
      {{- with get $route $flag }}
      - {{ printf "--%s=%s" $flag . | quote }}
      {{- end }}
      {{- end }}
      {{- range $route.types }}
      - {{ printf "--type=%s" . | quote }}
      {{- end }}
      {{- with $route.labels }}
      {{- $terms := list }}
      {{- range $key, $value := . }}
      {{- $terms = append $terms (printf "%s=%s" $key $value) }}
      {{- end }}
      - {{ printf "--selector=%s" (join "," $terms) | quote }}
      {{- end }}
      {{- with $route.caSecret }}
      - --ca-file=/etc/tokenherd/forward/ca.crt
    volumeMounts:
      - {name: forward-ca, mountPath: /etc/tokenherd/forward, readOnly: true}
    volumes:
      - name: forward-ca
        secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
      {{- end }}
    {{- with $route.urlSecret }}
    env:
      - name: TOKENHERD_FORWARD_URL
        valueFrom:
          secretKeyRef: {name: {{ quote . }}, key: url}
      - name: TOKENHERD_FORWARD_AUTHORIZATION
        valueFrom:
          secretKeyRef: {name: {{ quote . }}, key: authorization, optional: true}
    {{- end }}
  {{- end }}
{{- end }}

{{- define "tokenherd.rights.forward" -}}
{{- end }}
