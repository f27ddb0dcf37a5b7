global:
  imageRegistry: ""  # A mirror, such as registry.example.com/mirror, for every image.

# A released chart names the released image. For a checkout, build the Dockerfile, push it, and name it here.
image:
  repository: tokenherd
  tag: ""  # Default: the chart's appVersion.
  digest: ""  # sha256:..., which wins over the tag.
  pullPolicy: IfNotPresent
imagePullSecrets: []  # Names of Secrets.

# Objects are named tokenherd-RELEASE-COMPONENT. The first replaces "tokenherd", and the second all but the
# component. Choose them before the first install: a new name gets a new NATS volume and new passwords.
nameOverride: ""
fullnameOverride: ""
commonLabels: {}  # For every object and pod. They are in no selector, so they can change.

# The installation's name, which other clusters need. It is in the marks on all that tokenherd makes, so
# choose it before the first install and never change it. Empty means "default".
name: ""

# The APIs to serve: managedtoken, addon, rbacdefinition, kubesphere. The services' rights follow this list.
sources: [managedtoken]

# This cluster's API server as outsiders reach it, such as https://k8s.example.com:6443. It goes into every
# delivered kubeconfig that sets no secret.server. Empty means https://kubernetes.default.svc.
externalServer: ""
externalCaBundle: ""  # PEM text, if the cluster's own CA did not sign that address's certificate.

# Other clusters, as NAME: {kubeconfig: TEXT, labels: {}}. Each becomes a Secret labelled tokenherd.io/cluster.
clusters: {}

crds:
  # The CRDs and the guard. With false, apply the output of `tokenherd crds` yourself. That has the users'
  # roles too, so set userRoles to false.
  install: true
  rbacDefinition: false  # RBACDefinition's CRD too, for a cluster that never had rbac-manager.

# With false, whoever may write a ManagedToken can get any token and any role.
guard: true

# Lets `view` read ManagedTokens, and `edit` and `admin` write them. Left out when the guard is off.
userRoles: true

logLevel: info

audit:
  retention: 400d
  maxSize: 1Gi  # Keep it well under nats.storage.size.
  # Events a day that one namespace's edits, rotations and repairs may cause before they wait. 0 is no limit.
  namespaceEventLimit: 50000
  ownerLabels: []  # The keys of an owner's labels to copy to its events, such as team.

# More environment for every service, such as OTEL_EXPORTER_OTLP_ENDPOINT, as in a container's `env`.
env: []

priorityClassName: ""
podAnnotations: {}
podLabels: {}
serviceAccount:
  annotations: {}  # For each service's account, such as a cloud's workload identity.

# For every service but NATS, as in a pod's `volumes` and a container's `volumeMounts`.
extraVolumes: []
extraVolumeMounts: []

# For every workload. One with no labelSelector counts the workload's own pods. Default: prefer different nodes.
topologySpreadConstraints: []

# On OpenShift, which assigns these itself, set all three to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

watcher:
  replicas: 2  # They share the clusters, and take over from each other.
  rescheduleAfterSeconds: 10  # How long it stays on a node that has failed. Kubernetes' default is 300.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

reconciler:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Reports on the tokens that tokenherd never issued. Its account may read every Secret.
scanner:
  enabled: false
  expiringWithin: 168h  # Or in the last fifth of a token's life, if that is shorter.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Takes the API server's audit webhook, and keeps which token did what. Its stream takes up to 1Gi of nats.storage.
collector:
  enabled: false
  replicas: 2
  tlsSecret: ""  # With tls.crt and tls.key, for the address that the API server is given.
  tokenSecret: ""  # With the key token: the bearer token that the API server sends.
  # An API server cannot look up a Service's name, so give it a fixed address.
  service: {type: ClusterIP, clusterIP: ""}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# The admission webhook: authors may then grant what they hold, limits are enforced, and events name authors.
webhook:
  enabled: false
  replicas: 2
  # With false, Helm makes a certificate for ten years. Under Argo CD, which would get a new one on every
  # sync, use cert-manager.
  certManager: false
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# What a ManagedToken may ask for. These need the webhook.
limits:
  maxLifetime: ""  # Such as 24h or 7d. Default: no limit.
  allowLegacyTokens: true
  allowOtherAudiences: true
  allowNoEndDate: true  # With false, each ManagedToken needs spec.expiresAt.
  exemptNamespaces: []

# Sends audit events to a SIEM, a chat channel or the pod's log. See docs/forwarding.md.
forward:
  enabled: false
  # By name, each with any of urlSecret, caSecret, format, types, namespace, labels and since. For example:
  #   siem: {urlSecret: siem, since: start}
  #   payments: {urlSecret: payments-slack, format: slack, types: [token.invalidated], labels: {team: payments}}
  routes: {}
  replicas: 1  # For each route. More add no speed, since one event is sent at a time.
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

nats:
  enabled: true  # With false, fill in externalNats.
  replicas: 1  # Or 3, to lose a node and carry on. Changing it loses the audit history.
  image: nats:2.15.1-alpine
  # How often NATS flushes to disk, and so how much a power loss can cost. `always` flushes each write.
  syncInterval: 1s
  storage:
    size: 5Gi
    className: ""
  # A Secret of yours with the keys services, audit and routes: each 16 or more letters, digits, - and _.
  # Default: helm makes one, or under `helm template` and Argo CD a Job does. Both keep one that exists.
  passwordSecret: ""
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it, turns on TLS.
  tlsSecret: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Your own NATS 2.9+, with JetStream and an account for this installation alone.
externalNats:
  url: ""  # With no login in it. Several go between commas.
  streamReplicas: 1
  passwordSecret: ""  # With the keys username and password.
  credentialsSecret: ""  # With the key user.creds.
  caSecret: ""  # With the key ca.crt.
  clientCertificateSecret: ""  # With the keys tls.crt and tls.key.

networkPolicy:
  enabled: true
  # Who may read /metrics, and who may reach NATS to read audit events, as a NetworkPolicy's `from`.
  metricsFrom:
    - namespaceSelector: {}
  auditReadersFrom: []
  # Who may call the webhook: your API servers' addresses. Empty means anyone, since the chart cannot know them.
  webhookFrom: []
  # Where the services may connect besides the chart's NATS and DNS, as a NetworkPolicy's `egress`.
  # Empty means anywhere, since the chart cannot know your API servers' addresses.
  egress: []

monitoring:
  enabled: false  # A ServiceMonitor and a PrometheusRule, for the Prometheus Operator.
  labels: {}  # Those by which your Prometheus selects them.
  interval: 30s
  dashboard: false  # A ConfigMap labelled grafana_dashboard, for Grafana's sidecar.
