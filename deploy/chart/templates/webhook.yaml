{{- if (.Values.webhook | default dict).enabled }}
{{- $it := list . "webhook" }}
{{- $name := include "tokenherd.name" $it }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $secret := include "tokenherd.webhook.secret" . }}
{{- $annotations := dict }}
{{- $clientConfig := dict "service" (dict "name" $name "namespace" .Release.Namespace "port" 443) }}
apiVersion: v1
kind: Service
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "tokenherd.selector" $it | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- if .Values.webhook.certManager }}
{{- $ca := include "tokenherd.name" (list . "webhook-ca") }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/%s" .Release.Namespace $name) }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "tokenherd.metadata" (list . "webhook-ca") | nindent 2 }}
spec:
  selfSigned: {}
---
# A CA of its own, so that the API server still trusts the old certificate while the pods take up a new one.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "tokenherd.metadata" (list . "webhook-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $ca }}
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  secretName: {{ $ca }}
  issuerRef: {name: {{ $ca }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
spec:
  ca: {secretName: {{ $ca }}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
spec:
  dnsNames: [{{ $host }}]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  secretName: {{ $secret }}
  issuerRef: {name: {{ $name }}}
{{- else }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $secret).data }}
{{- if not $data }}
{{- $ca := genCA "tokenherd webhook CA" 3650 }}
{{- $pair := genSignedCert $name nil (list $host) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
{{- $_ := set $clientConfig "caBundle" (get $data "ca.crt") }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "tokenherd.metadata" (list . "webhook-tls") | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- range .Files.Get "generated/webhook.yaml" | splitList "\n---\n" }}
{{- $configuration := fromYaml . }}
{{- $_ := merge $configuration.metadata.annotations $annotations }}
{{- $_ := merge (first $configuration.webhooks).clientConfig (deepCopy $clientConfig) }}
---
{{ include "tokenherd.generated" (list $ $configuration) }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tokenherd.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "tokenherd.selector" $it | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9443}]
      {{- with .Values.networkPolicy.webhookFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
