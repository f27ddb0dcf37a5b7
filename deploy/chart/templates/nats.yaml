{{- if .Values.nats.enabled }}
{{- $it := list . "nats" }}
{{- $name := include "tokenherd.name" $it }}
{{- $nats := .Values.nats }}
{{- $clustered := gt (int $nats.replicas) 1 }}
{{- $config := dict "nats.conf" (include "tokenherd.nats.config" .) }}
{{- range list "accounts.conf" "start-nats.sh" (ternary "nats-has-started.sh" "" $clustered) | compact }}
{{- $_ := set $config . ($.Files.Get (printf "files/%s" .)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
data: {{- toYaml $config | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "tokenherd.selector" $it | nindent 4 }}
  ports:
    - {name: clients, port: 4222, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata: {{- include "tokenherd.metadata" (list . "nats-peers") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # A server is not ready until it has found the others.
  selector: {{- include "tokenherd.selector" $it | nindent 4 }}
  ports:
    - {name: routes, port: 6222, appProtocol: tcp}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $nats.replicas }}
  serviceName: {{ $name }}-peers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "tokenherd.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tokenherd.podLabels" $it | nindent 8 }}
      {{- $annotations := include "tokenherd.podAnnotations" . | fromYaml }}
      annotations: {{- set $annotations "checksum/config" (toYaml $config | sha256sum) | toYaml | nindent 8 }}
    spec:
      {{- include "tokenherd.pod" $it | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: nats
          image: {{ include "tokenherd.fromRegistry" (list . $nats.image) }}
          command: [sh, /etc/nats/start-nats.sh, --config, /etc/nats/nats.conf]
          env:
            {{- range list "services" "audit" "routes" }}
            - name: {{ upper . }}_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "tokenherd.nats.passwordSecret" $ }}, key: {{ . }}}
            {{- end }}
            {{- if $clustered }}
            - name: SERVER_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: PEERS
              value: >-
                {{- range until (int $nats.replicas) }}
                {{ $name }}-{{ . }}.{{ $name }}-peers.{{ $.Release.Namespace }}.svc:6222
                {{- end }}
            {{- end }}
          ports:
            - {name: clients, containerPort: 4222}
            - {name: routes, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # Only the start waits for the streams to catch up, which paces a rolling update.
          startupProbe:
            {{- if $clustered }}
            exec:
              command:
                - sh
                - /etc/nats/nats-has-started.sh
                - 127.0.0.1:8222
                {{- range until (int $nats.replicas) }}
                - {{ $name }}-{{ . }}.{{ $name }}-peers.{{ $.Release.Namespace }}.svc:8222
                {{- end }}
            timeoutSeconds: 20
            {{- else }}
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
            {{- end }}
            periodSeconds: 3
            failureThreshold: 200
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
          resources: {{- toYaml $nats.resources | nindent 12 }}
          securityContext: {{- include "tokenherd.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
            {{- if $nats.tlsSecret }}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- with $nats.tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 288  # 0440
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $nats.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $nats.storage.size }}}
{{- end }}
