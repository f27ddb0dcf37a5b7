{{- $image := .Values.image }}
{{- $version := ternary (printf "@%s" $image.digest) (printf ":%s" ($image.tag | default .Chart.AppVersion)) (ne $image.digest "") }}
{{- $natsFiles := include "tokenherd.nats.files" . | fromYaml }}
{{- range $service := list "watcher" "reconciler" }}
{{- $it := list $ $service }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
spec:
  {{- if eq $service "watcher" }}
  # Two watchers at once cause delay. Renewals go on with none.
  replicas: 1
  strategy: {type: Recreate}
  {{- else }}
  replicas: {{ $.Values.reconciler.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "tokenherd.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tokenherd.podLabels" $it | nindent 8 }}
      annotations: {{- include "tokenherd.podAnnotations" $ | nindent 8 }}
    spec:
      {{- include "tokenherd.pod" $it | nindent 6 }}
      serviceAccountName: {{ include "tokenherd.name" $it }}
      terminationGracePeriodSeconds: 10
      containers:
        - name: {{ $service }}
          image: {{ print $image.repository $version | quote }}
          imagePullPolicy: {{ $image.pullPolicy }}
          args:
            - {{ $service }}
            {{- if and (eq $service "reconciler") (not $.Values.guard) }}
            - --no-guard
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
            {{- include "tokenherd.nats.env" $ | nindent 12 }}
            {{- with $.Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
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
          {{- if $natsFiles }}
          volumeMounts:
            - {name: nats, mountPath: /etc/tokenherd/nats, readOnly: true}
      volumes:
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
