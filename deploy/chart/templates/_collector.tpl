{{- define "tokenherd.service.collector" -}}
args:
  - --serve=:8443
  - --tls-cert=/etc/tokenherd/collector/tls.crt
  - --tls-key=/etc/tokenherd/collector/tls.key
  - --token-file=/etc/tokenherd/collector/token
ports:
  - {name: audit, containerPort: 8443}
volumeMounts:
  - {name: collector, mountPath: /etc/tokenherd/collector, readOnly: true}
volumes:
  - name: collector
    projected:
      defaultMode: 288  # 0440
      sources:
        - secret:
            name: {{ required "with collector.enabled, set collector.tlsSecret" .Values.collector.tlsSecret | quote }}
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        - secret:
            name: {{ required "with collector.enabled, set collector.tokenSecret" .Values.collector.tokenSecret | quote }}
            items: [{key: token, path: token}]
{{- end }}

{{/* It never calls the API server. */}}
{{- define "tokenherd.rights.collector" }}{{ end }}
