{{- range $service := include "tokenherd.services" . | fromJsonArray }}
{{- $it := list $ $service }}
{{- $defined := include (printf "tokenherd.service.%s" $service) $ | fromYaml }}
{{- with $defined.Error }}{{ fail . }}{{ end }}
{{- range $route, $own := $defined.routes | default (dict "" $defined) }}
{{- $ofRoute := empty $route | ternary "" (printf "\ntokenherd.io/route: %q" $route) }}
{{- $metadata := include "tokenherd.metadata" $it | fromYaml }}
{{- $natsFiles := and (not $own.withoutNats) (include "tokenherd.nats.files" $ | fromYaml) }}
{{- $_ := set $own "volumes" (concat ($own.volumes | default list) ($.Values.extraVolumes | default list)) }}
{{- $_ := set $own "volumeMounts" (concat ($own.volumeMounts | default list) ($.Values.extraVolumeMounts | default list)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- set $metadata "name" (list $metadata.name $route | compact | join "-") | toYaml | nindent 2 }}
spec:
  {{- if $own.single }}
  replicas: 1
  strategy: {type: Recreate}
  {{- else }}
  replicas: {{ (get $.Values $service).replicas }}
  {{- with $own.strategy }}
  strategy: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  selector:
    matchLabels: {{- print (include "tokenherd.selector" $it) $ofRoute | nindent 6 }}
  template:
    metadata:
      labels: {{- print (include "tokenherd.podLabels" $it) $ofRoute | nindent 8 }}
      annotations: {{- include "tokenherd.podAnnotations" $ | nindent 8 }}
    spec:
      {{- include "tokenherd.pod" $it | nindent 6 }}
      serviceAccountName: {{ include "tokenherd.name" $it }}
      {{- if not (include (printf "tokenherd.rights.%s" $service) $) }}
      automountServiceAccountToken: false
      {{- end }}
      {{- /* A watcher with many clusters hands them over a few at a time. */}}
      terminationGracePeriodSeconds: {{ eq $service "watcher" | ternary 120 10 }}
      containers:
        - name: {{ $service }}
          image: {{ include "tokenherd.image" $ }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - {{ $service }}
            {{- with $own.args }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            {{- with $.Values.name }}
            - name: TOKENHERD_NAME
              value: {{ quote . }}
            {{- end }}
            - name: TOKENHERD_SOURCES
              value: {{ join "," $.Values.sources }}
            {{- with $.Values.externalServer }}
            - name: TOKENHERD_EXTERNAL_SERVER
              value: {{ quote . }}
            {{- end }}
            {{- with $.Values.externalCaBundle }}
            - name: TOKENHERD_EXTERNAL_CA_BUNDLE
              value: {{ quote . }}
            {{- end }}
            - name: TOKENHERD_LISTEN
              value: ":8080"
            - name: TOKENHERD_LOG_LEVEL
              value: {{ $.Values.logLevel }}
            - name: TOKENHERD_AUDIT_RETENTION
              value: {{ quote $.Values.audit.retention }}
            - name: TOKENHERD_AUDIT_MAX_SIZE
              value: {{ quote $.Values.audit.maxSize }}
            {{- with $.Values.audit.ownerLabels }}
            - name: TOKENHERD_OWNER_LABELS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- if hasKey $.Values.audit "namespaceEventLimit" }}
            - name: TOKENHERD_NAMESPACE_EVENT_LIMIT
              value: {{ int $.Values.audit.namespaceEventLimit | quote }}
            {{- end }}
            {{- if not $own.withoutNats }}
            {{- include "tokenherd.nats.env" (dict "Values" $.Values "Release" $.Release "auditReader" $own.auditReader) | nindent 12 }}
            {{- end }}
            {{- with concat ($own.env | default list) ($.Values.env | default list) }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- with $own.ports }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $own.lifecycle }}
          lifecycle: {{- toYaml . | nindent 12 }}
          {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml (get $.Values $service).resources | nindent 12 }}
          securityContext: {{- include "tokenherd.containerSecurity" $ | nindent 12 }}
          {{- if or $natsFiles $own.volumes }}
          volumeMounts:
            {{- with $own.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
            {{- if $natsFiles }}
            - {name: nats, mountPath: /etc/tokenherd/nats, readOnly: true}
            {{- end }}
      volumes:
        {{- with $own.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if $natsFiles }}
        - name: nats
          projected:
            defaultMode: 288  # 0440
            sources:
              {{- range $natsFiles }}
              - secret:
                  name: {{ first . | quote }}
                  items: [{key: {{ last . }}, path: {{ last . }}}]
              {{- end }}
        {{- end }}
          {{- end }}
{{- end }}
{{- end }}
