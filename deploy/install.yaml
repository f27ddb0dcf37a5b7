# Generated from the Helm chart. docs/install.md says how to use it.
apiVersion: v1
kind: Namespace
metadata:
  name: tokenherd
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tokenherd-services
  namespace: "tokenherd"
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: services
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tokenherd
      app.kubernetes.io/instance: "tokenherd"
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: ["watcher","reconciler"]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
      ports: [{port: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tokenherd-nats
  namespace: "tokenherd"
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: nats
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tokenherd
      app.kubernetes.io/instance: "tokenherd"
      app.kubernetes.io/component: nats
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: tokenherd
              app.kubernetes.io/instance: "tokenherd"
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: ["watcher","reconciler"]}
      ports: [{port: 4222}]
    - from: [{"podSelector":{"matchLabels":{"app.kubernetes.io/component":"nats","app.kubernetes.io/instance":"tokenherd","app.kubernetes.io/name":"tokenherd"}}}]
      ports: [{port: 6222}, {port: 8222}]
  egress:
    - {ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}, {port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]}
    - to: [{"podSelector":{"matchLabels":{"app.kubernetes.io/component":"nats","app.kubernetes.io/instance":"tokenherd","app.kubernetes.io/name":"tokenherd"}}}]
      ports: [{port: 6222}, {port: 8222}]

---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tokenherd-reconciler
  namespace: "tokenherd"
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: reconciler
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenherd
      app.kubernetes.io/instance: "tokenherd"
      app.kubernetes.io/component: reconciler
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tokenherd-watcher
  namespace: "tokenherd"
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: watcher
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenherd
      app.kubernetes.io/instance: "tokenherd"
      app.kubernetes.io/component: watcher

---
apiVersion: v1
kind: ServiceAccount
metadata:
  annotations:
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
    argocd.argoproj.io/sync-wave: "-1"
  labels:
    app.kubernetes.io/component: nats-passwords
    app.kubernetes.io/instance: tokenherd
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/version: 0.2.0
  name: tokenherd-nats-passwords
  namespace: tokenherd
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tokenherd-watcher
  namespace: "tokenherd"
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: watcher
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tokenherd-reconciler
  namespace: "tokenherd"
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: reconciler
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tokenherd-nats
  namespace: "tokenherd"
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: nats
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
data:
  accounts.conf: |
    # Who may do what on NATS. The chart and compose.yaml both include this file.
    #
    #   TOKENHERD  the services, and their three working streams
    #   AUDIT      the audit readers, and no stream
    #   ARCHIVE    the audit stream, and no user
    #   USAGE      the usage stream, and no user
    #   LAST_USE   the stream of each token's last use, and no user
    #
    # Subject permissions cannot make a JetStream user read-only: a reply subject has the server write anywhere
    # in the user's account, and a consumer's deliver subject anywhere in the stream's. So none of those
    # accounts holds anything else.
  
    # The server itself answers all of $JS.API in every account. This moves requests about those streams out
    # of its way, so that clients need no API prefix.
    TO_ARCHIVE = {
      "$JS.API.STREAM.*.TOKENHERD_AUDIT": "archive.stream.$1"
      "$JS.API.CONSUMER.*.TOKENHERD_AUDIT.>": "archive.consumer.$1.>"
      "$JS.API.CONSUMER.DURABLE.CREATE.TOKENHERD_AUDIT.>": "archive.durable.>"
      "$JS.API.CONSUMER.MSG.NEXT.TOKENHERD_AUDIT.>": "archive.next.>"
      "$JS.API.STREAM.*.TOKENHERD_USAGE": "archive.usage.stream.$1"
      "$JS.API.CONSUMER.*.TOKENHERD_USAGE.>": "archive.usage.consumer.$1.>"
      "$JS.API.CONSUMER.MSG.NEXT.TOKENHERD_USAGE.>": "archive.usage.next.>"
      "$JS.API.STREAM.*.TOKENHERD_LAST_USE": "archive.last-use.stream.$1"
      "$JS.API.STREAM.MSG.GET.TOKENHERD_LAST_USE": "archive.last-use.get"
    }
  
    INFO     = { to: "archive.stream.INFO", service: { account: ARCHIVE, subject: "$JS.API.STREAM.INFO.TOKENHERD_AUDIT" } }
    CREATE   = { to: "archive.stream.CREATE", service: { account: ARCHIVE, subject: "$JS.API.STREAM.CREATE.TOKENHERD_AUDIT" } }
    UPDATE   = { to: "archive.stream.UPDATE", service: { account: ARCHIVE, subject: "$JS.API.STREAM.UPDATE.TOKENHERD_AUDIT" } }
    CONSUMER = { to: "archive.consumer.*.>", service: { account: ARCHIVE, subject: "$JS.API.CONSUMER.*.TOKENHERD_AUDIT.>" } }
    DURABLE  = { to: "archive.durable.*", service: { account: ARCHIVE, subject: "$JS.API.CONSUMER.DURABLE.CREATE.TOKENHERD_AUDIT.*" } }
    NEXT     = { to: "archive.next.*", service: { account: ARCHIVE, subject: "$JS.API.CONSUMER.MSG.NEXT.TOKENHERD_AUDIT.*" } }
    ACK      = { service: { account: ARCHIVE, subject: "$JS.ACK.TOKENHERD_AUDIT.>" } }
    PUBLISH  = { service: { account: ARCHIVE, subject: "tokenherd.audit.>" } }
  
    USAGE_INFO       = { to: "archive.usage.stream.INFO", service: { account: USAGE, subject: "$JS.API.STREAM.INFO.TOKENHERD_USAGE" } }
    USAGE_CREATE     = { to: "archive.usage.stream.CREATE", service: { account: USAGE, subject: "$JS.API.STREAM.CREATE.TOKENHERD_USAGE" } }
    USAGE_UPDATE     = { to: "archive.usage.stream.UPDATE", service: { account: USAGE, subject: "$JS.API.STREAM.UPDATE.TOKENHERD_USAGE" } }
    USAGE_CONSUMER   = { to: "archive.usage.consumer.*.>", service: { account: USAGE, subject: "$JS.API.CONSUMER.*.TOKENHERD_USAGE.>" } }
    USAGE_NEXT       = { to: "archive.usage.next.*", service: { account: USAGE, subject: "$JS.API.CONSUMER.MSG.NEXT.TOKENHERD_USAGE.*" } }
    USAGE_PUBLISH    = { service: { account: USAGE, subject: "tokenherd.usage.>" } }
  
    LAST_USE_INFO    = { to: "archive.last-use.stream.INFO", service: { account: LAST_USE, subject: "$JS.API.STREAM.INFO.TOKENHERD_LAST_USE" } }
    LAST_USE_CREATE  = { to: "archive.last-use.stream.CREATE", service: { account: LAST_USE, subject: "$JS.API.STREAM.CREATE.TOKENHERD_LAST_USE" } }
    LAST_USE_GET     = { to: "archive.last-use.get", service: { account: LAST_USE, subject: "$JS.API.STREAM.MSG.GET.TOKENHERD_LAST_USE" } }
    LAST_USE_UPDATE  = { to: "archive.last-use.stream.UPDATE", service: { account: LAST_USE, subject: "$JS.API.STREAM.UPDATE.TOKENHERD_LAST_USE" } }
    LAST_USE_PUBLISH = { service: { account: LAST_USE, subject: "tokenherd.last-use.>" } }
  
    accounts {
      TOKENHERD {
        jetstream: enabled
        users: [{ user: tokenherd, password: $SERVICES_PASSWORD }]
        mappings: $TO_ARCHIVE
        imports: [
          $INFO, $CONSUMER, $DURABLE, $NEXT, $ACK, $CREATE, $UPDATE, $PUBLISH
          $USAGE_INFO, $USAGE_CONSUMER, $USAGE_NEXT, $USAGE_CREATE, $USAGE_UPDATE, $USAGE_PUBLISH
          $LAST_USE_INFO, $LAST_USE_GET, $LAST_USE_CREATE, $LAST_USE_UPDATE, $LAST_USE_PUBLISH
        ]
      }
  
      AUDIT {
        users: [{
          user: audit
          password: $AUDIT_PASSWORD
          # Or one reader could send another a made-up event.
          permissions { publish: ["$JS.API.>", "$JS.ACK.TOKENHERD_AUDIT.>", "archive.>"] }
        }]
        mappings: $TO_ARCHIVE
        imports: [
          $INFO, $CONSUMER, $DURABLE, $NEXT, $ACK
          $USAGE_INFO, $USAGE_CONSUMER, $USAGE_NEXT, $LAST_USE_INFO, $LAST_USE_GET
        ]
      }
  
      ARCHIVE {
        jetstream { max_consumers: 256 }
        exports: [
          { service: "$JS.API.STREAM.INFO.TOKENHERD_AUDIT" }
          { service: "$JS.API.CONSUMER.*.TOKENHERD_AUDIT.>" }
          { service: "$JS.API.CONSUMER.DURABLE.CREATE.TOKENHERD_AUDIT.*" }
          { service: "$JS.API.CONSUMER.MSG.NEXT.TOKENHERD_AUDIT.*", response_type: stream }
          { service: "$JS.ACK.TOKENHERD_AUDIT.>" }
          { service: "$JS.API.STREAM.CREATE.TOKENHERD_AUDIT", accounts: [TOKENHERD] }
          { service: "$JS.API.STREAM.UPDATE.TOKENHERD_AUDIT", accounts: [TOKENHERD] }
          { service: "tokenherd.audit.>", accounts: [TOKENHERD] }
        ]
      }
  
      USAGE {
        jetstream { max_consumers: 256 }
        exports: [
          { service: "$JS.API.STREAM.INFO.TOKENHERD_USAGE" }
          { service: "$JS.API.CONSUMER.*.TOKENHERD_USAGE.>" }
          { service: "$JS.API.CONSUMER.MSG.NEXT.TOKENHERD_USAGE.*", response_type: stream }
          { service: "$JS.API.STREAM.CREATE.TOKENHERD_USAGE", accounts: [TOKENHERD] }
          { service: "$JS.API.STREAM.UPDATE.TOKENHERD_USAGE", accounts: [TOKENHERD] }
          { service: "tokenherd.usage.>", accounts: [TOKENHERD] }
        ]
      }
  
      LAST_USE {
        jetstream: enabled
        exports: [
          { service: "$JS.API.STREAM.INFO.TOKENHERD_LAST_USE" }
          { service: "$JS.API.STREAM.MSG.GET.TOKENHERD_LAST_USE" }
          { service: "$JS.API.STREAM.CREATE.TOKENHERD_LAST_USE", accounts: [TOKENHERD] }
          { service: "$JS.API.STREAM.UPDATE.TOKENHERD_LAST_USE", accounts: [TOKENHERD] }
          { service: "tokenherd.last-use.>", accounts: [TOKENHERD] }
        ]
      }
    }
  nats.conf: |
    listen: "0.0.0.0:4222"
    http: "0.0.0.0:8222"
    jetstream {
      store_dir: "/data"
      sync_interval: "1s"
    }
    include accounts.conf
  start-nats.sh: |
    #!/bin/sh
    # Starts nats-server with these arguments. It parses the environment variables that its configuration names
    # as more configuration, and quotes them in its errors. So a password must be plain, and is put in quotes.
    set -eu
  
    require_plain() {
      case $2 in
        *[!A-Za-z0-9_-]*) ;;
        ????????????????*) return ;;
      esac
      echo "error: $1 must be 16 or more letters, digits, '-' and '_'" >&2
      exit 2
    }
  
    require_plain SERVICES_PASSWORD "${SERVICES_PASSWORD-}"
    require_plain AUDIT_PASSWORD "${AUDIT_PASSWORD-}"
    export SERVICES_PASSWORD="'$SERVICES_PASSWORD'" AUDIT_PASSWORD="'$AUDIT_PASSWORD'"
  
    if [ -n "${PEERS-}" ]; then
      require_plain ROUTES_PASSWORD "${ROUTES_PASSWORD-}"
      routes=
      for peer in $PEERS; do
        routes="$routes'nats://routes:$ROUTES_PASSWORD@$peer',"
      done
      export ROUTES="[$routes]" ROUTES_PASSWORD="'$ROUTES_PASSWORD'" SERVER_NAME="'$SERVER_NAME'"
    fi
  
    exec nats-server "$@"
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: managedtokens.tokenherd.io
spec:
  group: tokenherd.io
  names:
    kind: ManagedToken
    plural: managedtokens
    shortNames:
    - mtok
    singular: managedtoken
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.serviceAccount
      name: Account
      type: string
    - jsonPath: .status.secretName
      name: Secret
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="GrantsEffective")].reason
      name: Grants
      priority: 1
      type: string
    - jsonPath: .status.renewAt
      name: Renews
      priority: 1
      type: string
    - jsonPath: .status.tokenID
      name: Token-ID
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A ServiceAccount, its permissions, and a Secret with a token
          for it. tokenherd renews the token, and replaces it when it dies. Deleting
          this object kills its tokens and removes what tokenherd made.
        properties:
          spec:
            default: {}
            description: What is wanted. Every field is optional.
            properties:
              bindings:
                description: More grants, and where each applies.
                items:
                  description: Grants a Role, a ClusterRole or rules of its own. By
                    default it does so in the account's namespace.
                  properties:
                    clusterRole:
                      description: A ClusterRole.
                      maxLength: 253
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: may not be . or .., or hold / or %
                        rule: self != '.' && self != '..' && !self.matches('[/%]')
                    clusterWide:
                      description: 'Grant on the whole cluster. Default: false.'
                      type: boolean
                    namespace:
                      description: Grant in this namespace.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be lower-case letters, digits and '-', with
                          a letter or digit at each end
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                    namespaceSelector:
                      description: Grant in each namespace of the account's cluster,
                        for as long as it matches. {} matches all.
                      properties:
                        matchExpressions:
                          description: Other tests.
                          items:
                            description: A test of one label.
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                                type: string
                              operator:
                                description: How it is tested.
                                enum:
                                - DoesNotExist
                                - Exists
                                - In
                                - NotIn
                                type: string
                              values:
                                description: For In and NotIn, and only for those.
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                  type: string
                                maxItems: 64
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, and the other operators
                                take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                                && size(self.values) > 0)
                          maxItems: 16
                          type: array
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          description: Labels with exact values.
                          maxProperties: 16
                          type: object
                      type: object
                    namespaces:
                      description: Grant in each of these namespaces.
                      items:
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: must be lower-case letters, digits and '-', with
                            a letter or digit at each end
                          rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                      maxItems: 64
                      minItems: 1
                      type: array
                    role:
                      description: A Role in each namespace where this grants.
                      maxLength: 253
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: may not be . or .., or hold / or %
                        rule: self != '.' && self != '..' && !self.matches('[/%]')
                    rules:
                      description: Permissions, in place of a role's name. tokenherd
                        makes the Role or ClusterRole.
                      items:
                        description: One RBAC rule, for either resources or URLs.
                        properties:
                          apiGroups:
                            description: API groups, such as apps. The core group
                              is "".
                            items:
                              maxLength: 253
                              type: string
                            minItems: 1
                            type: array
                          nonResourceURLs:
                            description: Paths, such as /metrics. They need clusterWide.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            minItems: 1
                            type: array
                          resourceNames:
                            description: Limits the rule to objects of these names.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            type: array
                          resources:
                            description: Resources, such as deployments or pods/log.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            minItems: 1
                            type: array
                          verbs:
                            description: Verbs, such as get or patch.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            minItems: 1
                            type: array
                        required:
                        - verbs
                        type: object
                        x-kubernetes-validations:
                        - message: set either apiGroups and resources, or nonResourceURLs
                          rule: 'has(self.nonResourceURLs) ? !(has(self.apiGroups)
                            || has(self.resources) || has(self.resourceNames)) : has(self.apiGroups)
                            && has(self.resources)'
                      maxItems: 256
                      minItems: 1
                      type: array
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of role, clusterRole and rules
                    rule: '[has(self.role), has(self.clusterRole), has(self.rules)].exists_one(given,
                      given)'
                  - message: clusterWide needs a clusterRole or rules, not a role
                    rule: '!((has(self.clusterWide) && self.clusterWide) && has(self.role))'
                  - message: namespace, namespaces, namespaceSelector and clusterWide
                      exclude each other
                    rule: size([(has(self.clusterWide) && self.clusterWide), has(self.__namespace__),
                      has(self.namespaces), has(self.namespaceSelector)].filter(given,
                      given)) <= 1
                  - message: 'nonResourceURLs need clusterWide: true'
                    rule: (has(self.clusterWide) && self.clusterWide) || !has(self.rules)
                      || self.rules.all(rule, !has(rule.nonResourceURLs))
                maxItems: 12
                type: array
              cluster:
                description: 'The cluster that has the account and its RBAC. The Secret
                  stays here. Default: local.'
                maxLength: 63
                type: string
                x-kubernetes-validations:
                - message: must be lower-case letters, digits and '-', with a letter
                    or digit at each end
                  rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
              deletionPolicy:
                description: 'With Orphan, deleting this object leaves the account,
                  its grants and the Secret, and its tokens work until they expire.
                  Default: Delete.'
                enum:
                - Delete
                - Orphan
                type: string
              disabled:
                description: 'Revoke every token, and issue none. The Secret stays,
                  with its dead token. Default: false.'
                type: boolean
              expiresAt:
                description: 'When the access ends, such as 2027-01-08T17:00:00Z.
                  Then the tokens die and the grants are removed. A later time brings
                  the access back. Default: never.'
                format: date-time
                maxLength: 40
                pattern: ^[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}[Tt][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                type: string
              preflight:
                description: Holds back the first token until the account could install
                  some manifests.
                properties:
                  configMap:
                    description: A ConfigMap in this object's namespace, each key
                      of which holds manifests. Objects that name no namespace are
                      taken to be in the account's.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be lower-case letters, digits, '-' and '.', with
                        a letter or digit at each end
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                required:
                - configMap
                type: object
              restart:
                description: Workloads to roll each time the token is replaced.
                items:
                  description: A workload in this object's namespace, or an External
                    Secrets PushSecret, which then pushes again.
                  properties:
                    kind:
                      description: The workload's kind.
                      enum:
                      - DaemonSet
                      - Deployment
                      - PushSecret
                      - StatefulSet
                      type: string
                    name:
                      description: The workload's name.
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: must be lower-case letters, digits, '-' and '.',
                          with a letter or digit at each end
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 4
                type: array
              rules:
                description: Permissions in the account's namespace, given through
                  a Role and a binding of its own.
                items:
                  description: One RBAC rule. For nonResourceURLs, use an entry of
                    bindings with clusterWide.
                  properties:
                    apiGroups:
                      description: API groups, such as apps. The core group is "".
                      items:
                        maxLength: 253
                        type: string
                      minItems: 1
                      type: array
                    resourceNames:
                      description: Limits the rule to objects of these names.
                      items:
                        maxLength: 253
                        minLength: 1
                        type: string
                      type: array
                    resources:
                      description: Resources, such as deployments or pods/log.
                      items:
                        maxLength: 253
                        minLength: 1
                        type: string
                      minItems: 1
                      type: array
                    verbs:
                      description: Verbs, such as get or patch.
                      items:
                        maxLength: 253
                        minLength: 1
                        type: string
                      minItems: 1
                      type: array
                  required:
                  - apiGroups
                  - resources
                  - verbs
                  type: object
                maxItems: 256
                type: array
              secret:
                default: {}
                description: The Secret, in this object's namespace, that holds the
                  token and a kubeconfig.
                properties:
                  adopt:
                    description: 'Take over the existing Secret of that name: replace
                      only the token inside its keys, and never create or delete it.
                      `tokenherd adopt` prints such an object. Default: false.'
                    type: boolean
                  annotations:
                    additionalProperties:
                      maxLength: 4096
                      type: string
                    description: Annotations to keep on the Secret.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be an annotation key
                      rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'))
                    - message: keys under tokenherd.io/ or kubernetes.io/service-account.,
                        and kubectl's last-applied-configuration, are reserved
                      rule: self.all(key, !key.startsWith('tokenherd.io/') && !key.startsWith('kubernetes.io/service-account.')
                        && key != 'kubectl.kubernetes.io/last-applied-configuration')
                  caBundle:
                    description: 'PEM certificates to trust for that server. Default:
                      those that tokenherd itself trusts.'
                    maxLength: 262144
                    type: string
                    x-kubernetes-validations:
                    - message: must be PEM certificates, as text and not base64
                      rule: self.contains('-----BEGIN CERTIFICATE-----') && self.contains('-----END
                        CERTIFICATE-----')
                    - message: must not hold a private key
                      rule: '!self.contains(''PRIVATE KEY-----'')'
                  data:
                    additionalProperties:
                      maxLength: 16384
                      type: string
                    description: 'More keys, such as Argo CD''s name or project. Not
                      secret: anyone who reads this sees them.'
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: keys may hold only letters, digits, '-', '_' and '.'
                      rule: self.all(key, key.matches('^[-._a-zA-Z0-9]+$'))
                    - message: tokenherd writes token, expiration, ca.crt, kubeconfig,
                        value, config, server and serviceaccount_* itself
                      rule: self.all(key, !(key in ['token', 'expiration', 'ca.crt',
                        'kubeconfig', 'value', 'config', 'server']) && !key.startsWith('serviceaccount_'))
                  format:
                    default: kubeconfig
                    description: 'argocd and flux add the keys and the label that
                      those tools read. Default: kubeconfig.'
                    enum:
                    - argocd
                    - flux
                    - kubeconfig
                    type: string
                  keys:
                    additionalProperties:
                      enum:
                      - argocd
                      - ca
                      - expiration
                      - kubeconfig
                      - server
                      - token
                      type: string
                    description: 'The keys to write in place of the usual ones, each
                      with its form: token (bare), kubeconfig, argocd (Argo CD''s
                      config), ca, server or expiration. With adopt, the keys that
                      hold the token.'
                    maxProperties: 8
                    type: object
                    x-kubernetes-validations:
                    - message: keys may hold only letters, digits, '-', '_' and '.'
                      rule: self.all(key, key.matches('^[-._a-zA-Z0-9]+$'))
                    - message: one key must be a token, kubeconfig or argocd
                      rule: self.exists(key, self[key] in ['token', 'kubeconfig',
                        'argocd'])
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels to keep on the Secret.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label key
                      rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'))
                    - message: app.kubernetes.io/managed-by and keys under tokenherd.io/
                        are tokenherd's own, but for tokenherd.io/cluster
                      rule: self.all(k, k == 'tokenherd.io/cluster' || !(k.startsWith('tokenherd.io/')
                        || k == 'app.kubernetes.io/managed-by'))
                  mountPath:
                    description: Where a pod mounts the Secret. If set, the kubeconfig
                      names the file <mountPath>/token instead of holding the token,
                      so running clients follow renewals.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be an absolute path
                      rule: self.matches('^/[^[:cntrl:]]*$')
                  name:
                    description: 'The Secret''s name. Default: <name>-token, shortened
                      with a hash when too long.'
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be lower-case letters, digits, '-' and '.', with
                        a letter or digit at each end
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                    - message: the prefix tokenherd-anchor- is reserved
                      rule: '!self.startsWith(''tokenherd-anchor-'')'
                  server:
                    description: 'The API server''s URL in the kubeconfig. Default:
                      the installation''s external one, else the one that tokenherd
                      itself uses.'
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be an https:// URL with no user, query or fragment
                      rule: self.matches('^https://[^/?#@[:space:]]+(/[^?#[:space:]]*)?$')
                        && isURL(self)
                  type:
                    description: 'The Secret''s type. To change it later, delete the
                      Secret too. Default: Opaque.'
                    maxLength: 253
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: may not be that of a legacy token, which Kubernetes
                        itself fills
                      rule: self != 'kubernetes.io/service-account-token'
                type: object
                x-kubernetes-validations:
                - message: keys and format exclude each other
                  rule: '!has(self.keys) || self.format == ''kubeconfig'''
                - message: 'mountPath needs `token: token` among keys'
                  rule: '!(has(self.keys) && has(self.mountPath)) || (''token'' in
                    self.keys && self.keys[''token''] == ''token'')'
                - message: adopt needs name and keys
                  rule: '!(has(self.adopt) && self.adopt) || (has(self.name) && has(self.keys))'
                - message: with adopt, each key must be a token, kubeconfig or argocd
                  rule: '!(has(self.adopt) && self.adopt && has(self.keys)) || self.keys.all(key,
                    self.keys[key] in [''token'', ''kubeconfig'', ''argocd''])'
                - message: adopt replaces only the token, so it excludes type, server,
                    caBundle, mountPath, labels, annotations, data
                  rule: '!(has(self.adopt) && self.adopt) || !(has(self.type) || has(self.server)
                    || has(self.caBundle) || has(self.mountPath) || has(self.labels)
                    || has(self.annotations) || has(self.data))'
              serviceAccount:
                default: {}
                description: The ServiceAccount that the token is for. One that someone
                  else made is used as it is, and is never changed or deleted.
                properties:
                  annotations:
                    additionalProperties:
                      maxLength: 4096
                      type: string
                    description: Annotations to keep on the account, if tokenherd
                      made it.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be an annotation key
                      rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'))
                    - message: keys under tokenherd.io/ or kubernetes.io/service-account.,
                        and kubectl's last-applied-configuration, are reserved
                      rule: self.all(key, !key.startsWith('tokenherd.io/') && !key.startsWith('kubernetes.io/service-account.')
                        && key != 'kubectl.kubernetes.io/last-applied-configuration')
                    - message: iam.kubesphere.io/role must be set on the account itself
                      rule: '!(''iam.kubesphere.io/role'' in self)'
                    - message: rbacmanager.reactiveops.io/managed-pull-secrets must
                        be set on the account itself
                      rule: '!(''rbacmanager.reactiveops.io/managed-pull-secrets''
                        in self)'
                  create:
                    default: true
                    description: 'Whether to create a missing account. If false, wait
                      for it. Default: true.'
                    type: boolean
                  imagePullSecrets:
                    description: Names of pull secrets to add, if tokenherd made the
                      account. Those that others add stay.
                    items:
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: must be lower-case letters, digits, '-' and '.',
                          with a letter or digit at each end
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                    maxItems: 64
                    type: array
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels to keep on the account, if tokenherd made
                      it.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label key
                      rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'))
                    - message: app.kubernetes.io/managed-by and keys under tokenherd.io/
                        are tokenherd's own, but for tokenherd.io/cluster
                      rule: self.all(k, k == 'tokenherd.io/cluster' || !(k.startsWith('tokenherd.io/')
                        || k == 'app.kubernetes.io/managed-by'))
                  name:
                    description: 'The account''s name. Default: this object''s name.'
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be lower-case letters, digits, '-' and '.', with
                        a letter or digit at each end
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  namespace:
                    description: 'The account''s namespace. Default: this object''s
                      namespace.'
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: must be lower-case letters, digits and '-', with a
                        letter or digit at each end
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                type: object
              token:
                default: {}
                description: How long tokens live, and who accepts them.
                properties:
                  audiences:
                    description: 'Who the token is for. Default: the API server. It
                      refuses a token that is made only for others.'
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 32
                    type: array
                  legacy:
                    description: 'Copy the long-lived token Secret that the account
                      lists, if there is one. That token cannot be rotated or revoked.
                      Default: false.'
                    type: boolean
                  lifetime:
                    default: 24h
                    description: 'How long a token lives, from 10m to 8760h. The API
                      server may grant less. Default: 24h.'
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 10m to 8760h, such as 24h or
                        1h30m (there is no unit for days)
                      rule: self.matches('^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$')
                        && duration(self) >= duration('10m') && duration(self) <=
                        duration('8760h')
                  overlap:
                    description: 'How long a replaced token keeps working, such as
                      10m. Default: until it expires.'
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 8760h, such as 10m
                      rule: self.matches('^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$')
                        && duration(self) <= duration('8760h')
                  renewBefore:
                    description: 'How long before it expires a token is replaced.
                      Default: when 20 to 30% of its life is left.'
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at least 30s, such as 8h
                      rule: self.matches('^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$')
                        && duration(self) >= duration('30s')
                type: object
                x-kubernetes-validations:
                - message: renewBefore must be shorter than lifetime
                  rule: '!has(self.renewBefore) || duration(self.renewBefore) < duration(self.lifetime)'
            type: object
            x-kubernetes-validations:
            - message: expiresAt and token.legacy exclude each other, since a legacy
                token cannot be ended
              rule: '!(has(self.expiresAt) && has(self.token) && has(self.token.legacy)
                && self.token.legacy)'
            - message: 'expiresAt and deletionPolicy: Orphan exclude each other, since
                orphaned grants never end'
              rule: '!(has(self.expiresAt) && has(self.deletionPolicy) && self.deletionPolicy
                == ''Orphan'')'
          status:
            default: {}
            description: What tokenherd saw and did. It never holds a token.
            properties:
              acceptedSpec:
                description: The spec last accepted, as JSON. It stays in force while
                  the guard is missing.
                type: string
              author:
                description: Who last changed the spec, as the admission webhook saw.
                  It is absent if the webhook did not.
                properties:
                  generation:
                    description: The generation that the user wrote.
                    type: integer
                  groups:
                    description: The user's groups.
                    items:
                      type: string
                    type: array
                  uid:
                    description: The user's UID, if the authenticator gives one.
                    type: string
                  username:
                    description: The user's name.
                    type: string
                type: object
              conditions:
                description: Ready and GrantsEffective; RenewalOverdue, PreflightPassed,
                  Throttled and LimitExceeded where they apply.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last flipped.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation that this describes.
                      type: integer
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "False"
                      - "True"
                      - Unknown
                      type: string
                    type:
                      description: The aspect. A ManagedToken is Ready when it has
                        a live token and every grant.
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deletionPolicy:
                description: Orphan, once that policy is recorded on the objects.
                  Otherwise absent.
                type: string
              expiresAt:
                description: When the current token expires.
                format: date-time
                type: string
              handled:
                description: The requests that have been carried out, by the values
                  of their annotations.
                properties:
                  revoke:
                    description: Of tokenherd.io/revoke.
                    type: string
                  revokeToken:
                    description: Of tokenherd.io/revoke-token.
                    type: string
                  rotate:
                    description: Of tokenherd.io/rotate.
                    type: string
                type: object
              liveTokens:
                description: Every delivered token that still works, or is not known
                  to be dead.
                items:
                  description: One token.
                  properties:
                    anchor:
                      description: The Secret whose deletion kills it, as cluster/Secret/namespace/name.
                      type: string
                    expiresAt:
                      description: When it expires. A legacy token never does.
                      format: date-time
                      type: string
                    id:
                      description: Its jti claim.
                      type: string
                  required:
                  - id
                  - anchor
                  type: object
                type: array
              observedGeneration:
                default: -1
                description: The generation last acted on; -1 until first seen.
                type: integer
              preflight:
                description: The last preflight's verdict.
                properties:
                  digest:
                    description: Changes when the verdict does.
                    type: string
                  missing:
                    description: The first 100 of them.
                    items:
                      description: One permission. An empty field is the cluster scope,
                        the core group, or no name.
                      properties:
                        apiGroup:
                          description: The resource's API group.
                          type: string
                        because:
                          description: The objects that need it.
                          items:
                            type: string
                          type: array
                        name:
                          description: The object's name.
                          type: string
                        namespace:
                          description: Where it is needed.
                          type: string
                        nonResourceURL:
                          description: A URL, in place of a resource.
                          type: string
                        resource:
                          description: The resource, with any subresource.
                          type: string
                        verb:
                          description: The verb.
                          type: string
                      type: object
                    type: array
                  missingCount:
                    description: How many permissions the account lacks.
                    type: integer
                type: object
              renewAt:
                description: When the current token will be replaced.
                format: date-time
                type: string
              restartedFor:
                description: The id of the last token that restarts were finished
                  for.
                type: string
              secretName:
                description: The Secret that holds the token.
                type: string
              server:
                description: The API server's URL in the delivered kubeconfig.
                type: string
              serviceAccount:
                description: The account, as namespace/name, or cluster:namespace/name.
                type: string
              serviceAccountUID:
                description: The account's UID.
                type: string
              tokenID:
                description: The current token's jti claim.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: managedtokensets.tokenherd.io
spec:
  group: tokenherd.io
  names:
    kind: ManagedTokenSet
    plural: managedtokensets
    shortNames:
    - mtokset
    singular: managedtokenset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.children
      name: Children
      type: integer
    - jsonPath: .status.failing
      name: Failing
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps one ManagedToken, its child, for each cluster or namespace
          that matches. Deleting the set deletes its children.
        properties:
          spec:
            description: With both selectors, there is a child for each pair of a
              cluster and a namespace.
            properties:
              clusterSelector:
                description: A child for each registered cluster that matches, with
                  that as its spec.cluster.
                properties:
                  matchExpressions:
                    description: Other tests.
                    items:
                      description: A test of one label.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How it is tested.
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                          type: string
                        values:
                          description: For In and NotIn, and only for those.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 16
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels with exact values.
                    maxProperties: 16
                    type: object
                type: object
              namespaceSelector:
                description: 'A child in each namespace of this cluster that matches.
                  Default: only in the set''s own.'
                properties:
                  matchExpressions:
                    description: Other tests.
                    items:
                      description: A test of one label.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How it is tested.
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                          type: string
                        values:
                          description: For In and NotIn, and only for those.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 16
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels with exact values.
                    maxProperties: 16
                    type: object
                type: object
              template:
                default: {}
                description: Each child. With a clusterSelector, {{cluster.name}}
                  and {{cluster.labels.KEY}} may stand in the names, labels and annotations
                  of the child, its account and its Secret, and in the Secret's data.
                properties:
                  metadata:
                    default: {}
                    description: Each child's name, labels and annotations.
                    properties:
                      annotations:
                        additionalProperties:
                          maxLength: 4096
                          type: string
                        description: Annotations to keep on it.
                        maxProperties: 32
                        type: object
                        x-kubernetes-validations:
                        - message: each key must be an annotation key
                          rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'))
                        - message: keys under tokenherd.io/ or kubernetes.io/service-account.,
                            and kubectl's last-applied-configuration, are reserved
                          rule: self.all(key, !key.startsWith('tokenherd.io/') &&
                            !key.startsWith('kubernetes.io/service-account.') && key
                            != 'kubectl.kubernetes.io/last-applied-configuration')
                      labels:
                        additionalProperties:
                          maxLength: 512
                          type: string
                        description: Labels to keep on it.
                        maxProperties: 32
                        type: object
                        x-kubernetes-validations:
                        - message: each key must be a label key
                          rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'))
                        - message: app.kubernetes.io/managed-by and keys under tokenherd.io/
                            are tokenherd's own, but for tokenherd.io/cluster
                          rule: self.all(k, k == 'tokenherd.io/cluster' || !(k.startsWith('tokenherd.io/')
                            || k == 'app.kubernetes.io/managed-by'))
                      name:
                        description: 'Its name. Default: the set''s name, with a dash
                          and the cluster''s if there is a clusterSelector.'
                        maxLength: 512
                        type: string
                    type: object
                  spec:
                    default: {}
                    description: The spec of a ManagedToken.
                    properties:
                      bindings:
                        description: More grants, and where each applies.
                        items:
                          description: Grants a Role, a ClusterRole or rules of its
                            own. By default it does so in the account's namespace.
                          properties:
                            clusterRole:
                              description: A ClusterRole.
                              maxLength: 253
                              minLength: 1
                              type: string
                              x-kubernetes-validations:
                              - message: may not be . or .., or hold / or %
                                rule: self != '.' && self != '..' && !self.matches('[/%]')
                            clusterWide:
                              description: 'Grant on the whole cluster. Default: false.'
                              type: boolean
                            namespace:
                              description: Grant in this namespace.
                              maxLength: 63
                              type: string
                              x-kubernetes-validations:
                              - message: must be lower-case letters, digits and '-',
                                  with a letter or digit at each end
                                rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                            namespaceSelector:
                              description: Grant in each namespace of the account's
                                cluster, for as long as it matches. {} matches all.
                              properties:
                                matchExpressions:
                                  description: Other tests.
                                  items:
                                    description: A test of one label.
                                    properties:
                                      key:
                                        description: The label's key.
                                        maxLength: 317
                                        pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                                        type: string
                                      operator:
                                        description: How it is tested.
                                        enum:
                                        - DoesNotExist
                                        - Exists
                                        - In
                                        - NotIn
                                        type: string
                                      values:
                                        description: For In and NotIn, and only for
                                          those.
                                        items:
                                          maxLength: 63
                                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                          type: string
                                        maxItems: 64
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                    x-kubernetes-validations:
                                    - message: In and NotIn need values, and the other
                                        operators take none
                                      rule: (self.operator in ['In', 'NotIn']) ==
                                        (has(self.values) && size(self.values) > 0)
                                  maxItems: 16
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    maxLength: 63
                                    pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                    type: string
                                  description: Labels with exact values.
                                  maxProperties: 16
                                  type: object
                              type: object
                            namespaces:
                              description: Grant in each of these namespaces.
                              items:
                                maxLength: 63
                                type: string
                                x-kubernetes-validations:
                                - message: must be lower-case letters, digits and
                                    '-', with a letter or digit at each end
                                  rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                              maxItems: 64
                              minItems: 1
                              type: array
                            role:
                              description: A Role in each namespace where this grants.
                              maxLength: 253
                              minLength: 1
                              type: string
                              x-kubernetes-validations:
                              - message: may not be . or .., or hold / or %
                                rule: self != '.' && self != '..' && !self.matches('[/%]')
                            rules:
                              description: Permissions, in place of a role's name.
                                tokenherd makes the Role or ClusterRole.
                              items:
                                description: One RBAC rule, for either resources or
                                  URLs.
                                properties:
                                  apiGroups:
                                    description: API groups, such as apps. The core
                                      group is "".
                                    items:
                                      maxLength: 253
                                      type: string
                                    minItems: 1
                                    type: array
                                  nonResourceURLs:
                                    description: Paths, such as /metrics. They need
                                      clusterWide.
                                    items:
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    minItems: 1
                                    type: array
                                  resourceNames:
                                    description: Limits the rule to objects of these
                                      names.
                                    items:
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    type: array
                                  resources:
                                    description: Resources, such as deployments or
                                      pods/log.
                                    items:
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    minItems: 1
                                    type: array
                                  verbs:
                                    description: Verbs, such as get or patch.
                                    items:
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    minItems: 1
                                    type: array
                                required:
                                - verbs
                                type: object
                                x-kubernetes-validations:
                                - message: set either apiGroups and resources, or
                                    nonResourceURLs
                                  rule: 'has(self.nonResourceURLs) ? !(has(self.apiGroups)
                                    || has(self.resources) || has(self.resourceNames))
                                    : has(self.apiGroups) && has(self.resources)'
                              maxItems: 256
                              minItems: 1
                              type: array
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of role, clusterRole and rules
                            rule: '[has(self.role), has(self.clusterRole), has(self.rules)].exists_one(given,
                              given)'
                          - message: clusterWide needs a clusterRole or rules, not
                              a role
                            rule: '!((has(self.clusterWide) && self.clusterWide) &&
                              has(self.role))'
                          - message: namespace, namespaces, namespaceSelector and
                              clusterWide exclude each other
                            rule: size([(has(self.clusterWide) && self.clusterWide),
                              has(self.__namespace__), has(self.namespaces), has(self.namespaceSelector)].filter(given,
                              given)) <= 1
                          - message: 'nonResourceURLs need clusterWide: true'
                            rule: (has(self.clusterWide) && self.clusterWide) || !has(self.rules)
                              || self.rules.all(rule, !has(rule.nonResourceURLs))
                        maxItems: 12
                        type: array
                      cluster:
                        description: 'The cluster that has the account and its RBAC.
                          The Secret stays here. Default: local.'
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: must be lower-case letters, digits and '-', with
                            a letter or digit at each end
                          rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                      deletionPolicy:
                        description: 'With Orphan, deleting this object leaves the
                          account, its grants and the Secret, and its tokens work
                          until they expire. Default: Delete.'
                        enum:
                        - Delete
                        - Orphan
                        type: string
                      disabled:
                        description: 'Revoke every token, and issue none. The Secret
                          stays, with its dead token. Default: false.'
                        type: boolean
                      expiresAt:
                        description: 'When the access ends, such as 2027-01-08T17:00:00Z.
                          Then the tokens die and the grants are removed. A later
                          time brings the access back. Default: never.'
                        format: date-time
                        maxLength: 40
                        pattern: ^[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}[Tt][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                        type: string
                      preflight:
                        description: Holds back the first token until the account
                          could install some manifests.
                        properties:
                          configMap:
                            description: A ConfigMap in this object's namespace, each
                              key of which holds manifests. Objects that name no namespace
                              are taken to be in the account's.
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - message: must be lower-case letters, digits, '-' and
                                '.', with a letter or digit at each end
                              rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                        required:
                        - configMap
                        type: object
                      restart:
                        description: Workloads to roll each time the token is replaced.
                        items:
                          description: A workload in this object's namespace, or an
                            External Secrets PushSecret, which then pushes again.
                          properties:
                            kind:
                              description: The workload's kind.
                              enum:
                              - DaemonSet
                              - Deployment
                              - PushSecret
                              - StatefulSet
                              type: string
                            name:
                              description: The workload's name.
                              maxLength: 253
                              type: string
                              x-kubernetes-validations:
                              - message: must be lower-case letters, digits, '-' and
                                  '.', with a letter or digit at each end
                                rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                          required:
                          - kind
                          - name
                          type: object
                        maxItems: 4
                        type: array
                      rules:
                        description: Permissions in the account's namespace, given
                          through a Role and a binding of its own.
                        items:
                          description: One RBAC rule. For nonResourceURLs, use an
                            entry of bindings with clusterWide.
                          properties:
                            apiGroups:
                              description: API groups, such as apps. The core group
                                is "".
                              items:
                                maxLength: 253
                                type: string
                              minItems: 1
                              type: array
                            resourceNames:
                              description: Limits the rule to objects of these names.
                              items:
                                maxLength: 253
                                minLength: 1
                                type: string
                              type: array
                            resources:
                              description: Resources, such as deployments or pods/log.
                              items:
                                maxLength: 253
                                minLength: 1
                                type: string
                              minItems: 1
                              type: array
                            verbs:
                              description: Verbs, such as get or patch.
                              items:
                                maxLength: 253
                                minLength: 1
                                type: string
                              minItems: 1
                              type: array
                          required:
                          - apiGroups
                          - resources
                          - verbs
                          type: object
                        maxItems: 256
                        type: array
                      secret:
                        default: {}
                        description: The Secret, in this object's namespace, that
                          holds the token and a kubeconfig.
                        properties:
                          adopt:
                            description: 'Take over the existing Secret of that name:
                              replace only the token inside its keys, and never create
                              or delete it. `tokenherd adopt` prints such an object.
                              Default: false.'
                            type: boolean
                          annotations:
                            additionalProperties:
                              maxLength: 4096
                              type: string
                            description: Annotations to keep on the Secret.
                            maxProperties: 32
                            type: object
                            x-kubernetes-validations:
                            - message: each key must be an annotation key
                              rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'))
                            - message: keys under tokenherd.io/ or kubernetes.io/service-account.,
                                and kubectl's last-applied-configuration, are reserved
                              rule: self.all(key, !key.startsWith('tokenherd.io/')
                                && !key.startsWith('kubernetes.io/service-account.')
                                && key != 'kubectl.kubernetes.io/last-applied-configuration')
                          caBundle:
                            description: 'PEM certificates to trust for that server.
                              Default: those that tokenherd itself trusts.'
                            maxLength: 262144
                            type: string
                            x-kubernetes-validations:
                            - message: must be PEM certificates, as text and not base64
                              rule: self.contains('-----BEGIN CERTIFICATE-----') &&
                                self.contains('-----END CERTIFICATE-----')
                            - message: must not hold a private key
                              rule: '!self.contains(''PRIVATE KEY-----'')'
                          data:
                            additionalProperties:
                              maxLength: 16384
                              type: string
                            description: 'More keys, such as Argo CD''s name or project.
                              Not secret: anyone who reads this sees them.'
                            maxProperties: 32
                            type: object
                            x-kubernetes-validations:
                            - message: keys may hold only letters, digits, '-', '_'
                                and '.'
                              rule: self.all(key, key.matches('^[-._a-zA-Z0-9]+$'))
                            - message: tokenherd writes token, expiration, ca.crt,
                                kubeconfig, value, config, server and serviceaccount_*
                                itself
                              rule: self.all(key, !(key in ['token', 'expiration',
                                'ca.crt', 'kubeconfig', 'value', 'config', 'server'])
                                && !key.startsWith('serviceaccount_'))
                          format:
                            default: kubeconfig
                            description: 'argocd and flux add the keys and the label
                              that those tools read. Default: kubeconfig.'
                            enum:
                            - argocd
                            - flux
                            - kubeconfig
                            type: string
                          keys:
                            additionalProperties:
                              enum:
                              - argocd
                              - ca
                              - expiration
                              - kubeconfig
                              - server
                              - token
                              type: string
                            description: 'The keys to write in place of the usual
                              ones, each with its form: token (bare), kubeconfig,
                              argocd (Argo CD''s config), ca, server or expiration.
                              With adopt, the keys that hold the token.'
                            maxProperties: 8
                            type: object
                            x-kubernetes-validations:
                            - message: keys may hold only letters, digits, '-', '_'
                                and '.'
                              rule: self.all(key, key.matches('^[-._a-zA-Z0-9]+$'))
                            - message: one key must be a token, kubeconfig or argocd
                              rule: self.exists(key, self[key] in ['token', 'kubeconfig',
                                'argocd'])
                          labels:
                            additionalProperties:
                              maxLength: 512
                              type: string
                            description: Labels to keep on the Secret.
                            maxProperties: 32
                            type: object
                            x-kubernetes-validations:
                            - message: each key must be a label key
                              rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'))
                            - message: app.kubernetes.io/managed-by and keys under
                                tokenherd.io/ are tokenherd's own, but for tokenherd.io/cluster
                              rule: self.all(k, k == 'tokenherd.io/cluster' || !(k.startsWith('tokenherd.io/')
                                || k == 'app.kubernetes.io/managed-by'))
                          mountPath:
                            description: Where a pod mounts the Secret. If set, the
                              kubeconfig names the file <mountPath>/token instead
                              of holding the token, so running clients follow renewals.
                            maxLength: 1024
                            type: string
                            x-kubernetes-validations:
                            - message: must be an absolute path
                              rule: self.matches('^/[^[:cntrl:]]*$')
                          name:
                            description: 'The Secret''s name. Default: <name>-token,
                              shortened with a hash when too long.'
                            maxLength: 512
                            type: string
                          server:
                            description: 'The API server''s URL in the kubeconfig.
                              Default: the installation''s external one, else the
                              one that tokenherd itself uses.'
                            maxLength: 2048
                            type: string
                            x-kubernetes-validations:
                            - message: must be an https:// URL with no user, query
                                or fragment
                              rule: self.matches('^https://[^/?#@[:space:]]+(/[^?#[:space:]]*)?$')
                                && isURL(self)
                          type:
                            description: 'The Secret''s type. To change it later,
                              delete the Secret too. Default: Opaque.'
                            maxLength: 253
                            minLength: 1
                            type: string
                            x-kubernetes-validations:
                            - message: may not be that of a legacy token, which Kubernetes
                                itself fills
                              rule: self != 'kubernetes.io/service-account-token'
                        type: object
                        x-kubernetes-validations:
                        - message: keys and format exclude each other
                          rule: '!has(self.keys) || self.format == ''kubeconfig'''
                        - message: 'mountPath needs `token: token` among keys'
                          rule: '!(has(self.keys) && has(self.mountPath)) || (''token''
                            in self.keys && self.keys[''token''] == ''token'')'
                        - message: adopt needs name and keys
                          rule: '!(has(self.adopt) && self.adopt) || (has(self.name)
                            && has(self.keys))'
                        - message: with adopt, each key must be a token, kubeconfig
                            or argocd
                          rule: '!(has(self.adopt) && self.adopt && has(self.keys))
                            || self.keys.all(key, self.keys[key] in [''token'', ''kubeconfig'',
                            ''argocd''])'
                        - message: adopt replaces only the token, so it excludes type,
                            server, caBundle, mountPath, labels, annotations, data
                          rule: '!(has(self.adopt) && self.adopt) || !(has(self.type)
                            || has(self.server) || has(self.caBundle) || has(self.mountPath)
                            || has(self.labels) || has(self.annotations) || has(self.data))'
                      serviceAccount:
                        default: {}
                        description: The ServiceAccount that the token is for. One
                          that someone else made is used as it is, and is never changed
                          or deleted.
                        properties:
                          annotations:
                            additionalProperties:
                              maxLength: 4096
                              type: string
                            description: Annotations to keep on the account, if tokenherd
                              made it.
                            maxProperties: 32
                            type: object
                            x-kubernetes-validations:
                            - message: each key must be an annotation key
                              rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'))
                            - message: keys under tokenherd.io/ or kubernetes.io/service-account.,
                                and kubectl's last-applied-configuration, are reserved
                              rule: self.all(key, !key.startsWith('tokenherd.io/')
                                && !key.startsWith('kubernetes.io/service-account.')
                                && key != 'kubectl.kubernetes.io/last-applied-configuration')
                            - message: iam.kubesphere.io/role must be set on the account
                                itself
                              rule: '!(''iam.kubesphere.io/role'' in self)'
                            - message: rbacmanager.reactiveops.io/managed-pull-secrets
                                must be set on the account itself
                              rule: '!(''rbacmanager.reactiveops.io/managed-pull-secrets''
                                in self)'
                          create:
                            default: true
                            description: 'Whether to create a missing account. If
                              false, wait for it. Default: true.'
                            type: boolean
                          imagePullSecrets:
                            description: Names of pull secrets to add, if tokenherd
                              made the account. Those that others add stay.
                            items:
                              maxLength: 253
                              type: string
                              x-kubernetes-validations:
                              - message: must be lower-case letters, digits, '-' and
                                  '.', with a letter or digit at each end
                                rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                            maxItems: 64
                            type: array
                          labels:
                            additionalProperties:
                              maxLength: 512
                              type: string
                            description: Labels to keep on the account, if tokenherd
                              made it.
                            maxProperties: 32
                            type: object
                            x-kubernetes-validations:
                            - message: each key must be a label key
                              rule: self.all(key, key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'))
                            - message: app.kubernetes.io/managed-by and keys under
                                tokenherd.io/ are tokenherd's own, but for tokenherd.io/cluster
                              rule: self.all(k, k == 'tokenherd.io/cluster' || !(k.startsWith('tokenherd.io/')
                                || k == 'app.kubernetes.io/managed-by'))
                          name:
                            description: 'The account''s name. Default: this object''s
                              name.'
                            maxLength: 512
                            type: string
                          namespace:
                            description: 'The account''s namespace. Default: this
                              object''s namespace.'
                            maxLength: 63
                            type: string
                            x-kubernetes-validations:
                            - message: must be lower-case letters, digits and '-',
                                with a letter or digit at each end
                              rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                        type: object
                      token:
                        default: {}
                        description: How long tokens live, and who accepts them.
                        properties:
                          audiences:
                            description: 'Who the token is for. Default: the API server.
                              It refuses a token that is made only for others.'
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 32
                            type: array
                          legacy:
                            description: 'Copy the long-lived token Secret that the
                              account lists, if there is one. That token cannot be
                              rotated or revoked. Default: false.'
                            type: boolean
                          lifetime:
                            default: 24h
                            description: 'How long a token lives, from 10m to 8760h.
                              The API server may grant less. Default: 24h.'
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration from 10m to 8760h, such
                                as 24h or 1h30m (there is no unit for days)
                              rule: self.matches('^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$')
                                && duration(self) >= duration('10m') && duration(self)
                                <= duration('8760h')
                          overlap:
                            description: 'How long a replaced token keeps working,
                              such as 10m. Default: until it expires.'
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration from 0s to 8760h, such as
                                10m
                              rule: self.matches('^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$')
                                && duration(self) <= duration('8760h')
                          renewBefore:
                            description: 'How long before it expires a token is replaced.
                              Default: when 20 to 30% of its life is left.'
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration of at least 30s, such as
                                8h
                              rule: self.matches('^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$')
                                && duration(self) >= duration('30s')
                        type: object
                        x-kubernetes-validations:
                        - message: renewBefore must be shorter than lifetime
                          rule: '!has(self.renewBefore) || duration(self.renewBefore)
                            < duration(self.lifetime)'
                    type: object
                    x-kubernetes-validations:
                    - message: expiresAt and token.legacy exclude each other, since
                        a legacy token cannot be ended
                      rule: '!(has(self.expiresAt) && has(self.token) && has(self.token.legacy)
                        && self.token.legacy)'
                    - message: 'expiresAt and deletionPolicy: Orphan exclude each
                        other, since orphaned grants never end'
                      rule: '!(has(self.expiresAt) && has(self.deletionPolicy) &&
                        self.deletionPolicy == ''Orphan'')'
                type: object
            type: object
            x-kubernetes-validations:
            - message: set clusterSelector, namespaceSelector or both; {} matches
                all
              rule: has(self.clusterSelector) || has(self.namespaceSelector)
            - message: clusterSelector and template.spec.cluster exclude each other
              rule: '!(has(self.clusterSelector) && has(self.template.spec.cluster))'
          status:
            default: {}
            description: How the children are doing.
            properties:
              acceptedSpec:
                description: The spec last accepted, as JSON. It stays in force while
                  the guard is missing.
                type: string
              author:
                description: Who last changed the spec, as the admission webhook saw.
                  It is absent if the webhook did not.
                properties:
                  generation:
                    description: The generation that the user wrote.
                    type: integer
                  groups:
                    description: The user's groups.
                    items:
                      type: string
                    type: array
                  uid:
                    description: The user's UID, if the authenticator gives one.
                    type: string
                  username:
                    description: The user's name.
                    type: string
                type: object
              children:
                description: How many there should be.
                type: integer
              conditions:
                description: Ready, which is true when no child is new or failing.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last flipped.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation that this describes.
                      type: integer
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "False"
                      - "True"
                      - Unknown
                      type: string
                    type:
                      description: The aspect. A ManagedToken is Ready when it has
                        a live token and every grant.
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failing:
                description: How many are not ready, other than those that are new,
                  disabled or expired.
                type: integer
              failingChildren:
                description: The first 5 of those.
                items:
                  description: A child that fails, or that could not be made.
                  properties:
                    message:
                      description: Why, and what to do about it.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace.
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                  required:
                  - namespace
                  - name
                  - reason
                  - message
                  type: object
                type: array
              observedGeneration:
                default: -1
                description: The generation last acted on; -1 until first seen.
                type: integer
              ready:
                description: How many are ready.
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tokenherd-watcher
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: watcher
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [""]
    resources: [namespaces, serviceaccounts]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles, rolebindings, clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [tokenherd.io]
    resources: [managedtokens, managedtokensets]
    verbs: [list, watch]
  # It lists only Secrets with tokenherd's label, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  - nonResourceURLs: [/openid/v1/jwks]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tokenherd-reconciler
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: reconciler
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [""]
    resources: [namespaces, serviceaccounts]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [get, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    verbs: [get, bind]
  # For the source managedtoken.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [managedtokens.tokenherd.io]
    verbs: [get]
  # To see that the admission webhook is in force, wherever it runs.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [tokenherd]
    verbs: [get]
  - apiGroups: [tokenherd.io]
    resources: [managedtokens]
    verbs: [get, list]
  - apiGroups: [tokenherd.io]
    resources: [managedtokens/status]
    verbs: [patch]
  # To find the privileged ones, whose ManagedTokens may name a ServiceAccount that is about to be deleted.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  - apiGroups: [""]
    resources: [serviceaccounts, secrets]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles, clusterrolebindings]
    verbs: [get, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles]
    verbs: [escalate]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    verbs: [bind]
  # To tell whether a token's signing key is retired.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - nonResourceURLs: [/openid/v1/jwks]
    verbs: [get]
  # For spec.preflight.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  # For spec.preflight, and to tell whether a bound role exists.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles, rolebindings, clusterrolebindings]
    verbs: [list]
  # For spec.restart.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get, patch]
  - apiGroups: [external-secrets.io]
    resources: [pushsecrets]
    verbs: [get, patch]
  # To see that its guard stands.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: ["tokenherd-managedtoken","tokenherd-managedtoken-bindings","tokenherd-managedtoken-roles","tokenherd-managedtoken-deletion","tokenherd-privileged-namespace"]
    verbs: [get]
  # For the source managedtokenset.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [managedtokensets.tokenherd.io]
    verbs: [get]
  - apiGroups: [tokenherd.io]
    resources: [managedtokensets]
    verbs: [get]
  - apiGroups: [tokenherd.io]
    resources: [managedtokensets/status]
    verbs: [patch]
  - apiGroups: [tokenherd.io]
    resources: [managedtokens]
    verbs: [create, patch, delete]
  # The guard asks this of whoever writes a child for another cluster.
  - apiGroups: [tokenherd.io]
    resources: [clusters]
    verbs: [use]
  # To see that its guard stands.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: ["tokenherd-managedtokenset","tokenherd-managedtokenset-bindings","tokenherd-managedtokenset-roles"]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
  name: tokenherd-view
rules:
- apiGroups:
  - tokenherd.io
  resources:
  - managedtokens
  - managedtokensets
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
  name: tokenherd-edit
rules:
- apiGroups:
  - tokenherd.io
  resources:
  - managedtokens
  - managedtokensets
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tokenherd-watcher
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: watcher
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tokenherd-watcher}
subjects:
  - {kind: ServiceAccount, name: tokenherd-watcher, namespace: "tokenherd"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tokenherd-reconciler
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: reconciler
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tokenherd-reconciler}
subjects:
  - {kind: ServiceAccount, name: tokenherd-reconciler, namespace: "tokenherd"}

---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  annotations:
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
    argocd.argoproj.io/sync-wave: "-1"
  labels:
    app.kubernetes.io/component: nats-passwords
    app.kubernetes.io/instance: tokenherd
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/version: 0.2.0
  name: tokenherd-nats-passwords
  namespace: tokenherd
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [patch], resourceNames: [tokenherd-nats]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  annotations:
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
    argocd.argoproj.io/sync-wave: "-1"
  labels:
    app.kubernetes.io/component: nats-passwords
    app.kubernetes.io/instance: tokenherd
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/version: 0.2.0
  name: tokenherd-nats-passwords
  namespace: tokenherd
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tokenherd-nats-passwords}
subjects:
  - {kind: ServiceAccount, name: tokenherd-nats-passwords, namespace: "tokenherd"}
---
apiVersion: v1
kind: Service
metadata:
  name: tokenherd-metrics
  namespace: "tokenherd"
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: metrics
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # A service that waits for NATS has the most to tell.
  selector:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
  # By name, so that it leaves out the NATS pods, which have no such port.
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}

---
apiVersion: v1
kind: Service
metadata:
  name: tokenherd-nats
  namespace: "tokenherd"
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: nats
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
spec:
  selector:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: nats
  ports:
    - {name: clients, port: 4222, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata:
  name: tokenherd-nats-peers
  namespace: "tokenherd"
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: nats-peers
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # A server is not ready until it has found the others.
  selector:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: nats
  ports:
    - {name: routes, port: 6222, appProtocol: tcp}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/component: watcher
    app.kubernetes.io/instance: tokenherd
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/version: 0.2.0
  name: tokenherd-watcher
  namespace: tokenherd
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenherd
      app.kubernetes.io/instance: "tokenherd"
      app.kubernetes.io/component: watcher
  template:
    metadata:
      labels:
        app.kubernetes.io/component: watcher
        app.kubernetes.io/instance: tokenherd
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: tokenherd
        app.kubernetes.io/version: 0.2.0
      annotations:
        {}
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 65532
        runAsGroup: 65532
        runAsUser: 65532
      topologySpreadConstraints:
        - {"labelSelector":{"matchLabels":{"app.kubernetes.io/component":"watcher","app.kubernetes.io/instance":"tokenherd","app.kubernetes.io/name":"tokenherd"}},"maxSkew":1,"topologyKey":"kubernetes.io/hostname","whenUnsatisfiable":"ScheduleAnyway"}
      tolerations:
        - effect: NoExecute
          key: node.kubernetes.io/not-ready
          operator: Exists
          tolerationSeconds: 10
        - effect: NoExecute
          key: node.kubernetes.io/unreachable
          operator: Exists
          tolerationSeconds: 10
      serviceAccountName: tokenherd-watcher
      terminationGracePeriodSeconds: 120
      containers:
        - name: watcher
          image: "tokenherd:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - watcher
          env:
            - name: TOKENHERD_SOURCES
              value: managedtoken
            - name: TOKENHERD_LISTEN
              value: ":8080"
            - name: TOKENHERD_LOG_LEVEL
              value: info
            - name: TOKENHERD_AUDIT_RETENTION
              value: "400d"
            - name: TOKENHERD_AUDIT_MAX_SIZE
              value: "1Gi"
            - name: TOKENHERD_NAMESPACE_EVENT_LIMIT
              value: "50000"
            - name: NATS_URL
              value: nats://tokenherd-nats.tokenherd.svc:4222
            - name: NATS_USER
              value: tokenherd
            - name: NATS_PASSWORD
              valueFrom:
                secretKeyRef: {name: "tokenherd-nats", key: services}
            - name: TOKENHERD_STREAM_REPLICAS
              value: "1"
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
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/component: reconciler
    app.kubernetes.io/instance: tokenherd
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/version: 0.2.0
  name: tokenherd-reconciler
  namespace: tokenherd
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenherd
      app.kubernetes.io/instance: "tokenherd"
      app.kubernetes.io/component: reconciler
  template:
    metadata:
      labels:
        app.kubernetes.io/component: reconciler
        app.kubernetes.io/instance: tokenherd
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: tokenherd
        app.kubernetes.io/version: 0.2.0
      annotations:
        {}
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 65532
        runAsGroup: 65532
        runAsUser: 65532
      topologySpreadConstraints:
        - {"labelSelector":{"matchLabels":{"app.kubernetes.io/component":"reconciler","app.kubernetes.io/instance":"tokenherd","app.kubernetes.io/name":"tokenherd"}},"maxSkew":1,"topologyKey":"kubernetes.io/hostname","whenUnsatisfiable":"ScheduleAnyway"}
      serviceAccountName: tokenherd-reconciler
      terminationGracePeriodSeconds: 10
      containers:
        - name: reconciler
          image: "tokenherd:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - reconciler
          env:
            - name: TOKENHERD_SOURCES
              value: managedtoken
            - name: TOKENHERD_LISTEN
              value: ":8080"
            - name: TOKENHERD_LOG_LEVEL
              value: info
            - name: TOKENHERD_AUDIT_RETENTION
              value: "400d"
            - name: TOKENHERD_AUDIT_MAX_SIZE
              value: "1Gi"
            - name: TOKENHERD_NAMESPACE_EVENT_LIMIT
              value: "50000"
            - name: NATS_URL
              value: nats://tokenherd-nats.tokenherd.svc:4222
            - name: NATS_USER
              value: tokenherd
            - name: NATS_PASSWORD
              valueFrom:
                secretKeyRef: {name: "tokenherd-nats", key: services}
            - name: TOKENHERD_STREAM_REPLICAS
              value: "1"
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
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}

---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tokenherd-nats
  namespace: "tokenherd"
  labels:
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/instance: "tokenherd"
    app.kubernetes.io/component: nats
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/managed-by: Helm
spec:
  replicas: 1
  serviceName: tokenherd-nats-peers
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenherd
      app.kubernetes.io/instance: "tokenherd"
      app.kubernetes.io/component: nats
  template:
    metadata:
      labels:
        app.kubernetes.io/component: nats
        app.kubernetes.io/instance: tokenherd
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: tokenherd
        app.kubernetes.io/version: 0.2.0
      annotations:
        checksum/config: 8778ab98a3250f97623786df736f1c9995fe2c74ad96db22d1b946d2d6836607
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 65532
        runAsGroup: 65532
        runAsUser: 65532
      topologySpreadConstraints:
        - {"labelSelector":{"matchLabels":{"app.kubernetes.io/component":"nats","app.kubernetes.io/instance":"tokenherd","app.kubernetes.io/name":"tokenherd"}},"maxSkew":1,"topologyKey":"kubernetes.io/hostname","whenUnsatisfiable":"ScheduleAnyway"}
      automountServiceAccountToken: false
      containers:
        - name: nats
          image: "nats:2.15.1-alpine"
          command: [sh, /etc/nats/start-nats.sh, --config, /etc/nats/nats.conf]
          env:
            - name: SERVICES_PASSWORD
              valueFrom:
                secretKeyRef: {name: "tokenherd-nats", key: services}
            - name: AUDIT_PASSWORD
              valueFrom:
                secretKeyRef: {name: "tokenherd-nats", key: audit}
            - name: ROUTES_PASSWORD
              valueFrom:
                secretKeyRef: {name: "tokenherd-nats", key: routes}
          ports:
            - {name: clients, containerPort: 4222}
            - {name: routes, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # Only the start waits for the streams to catch up, which paces a rolling update.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
            periodSeconds: 3
            failureThreshold: 200
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: tokenherd-nats}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: "5Gi"}

---
apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
  labels:
    app.kubernetes.io/component: nats-passwords
    app.kubernetes.io/instance: tokenherd
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: tokenherd
    app.kubernetes.io/version: 0.2.0
  name: tokenherd-nats-passwords
  namespace: tokenherd
spec:
  ttlSecondsAfterFinished: 120  # A Job cannot be edited, so it must be gone before the next version is applied.
  template:
    metadata:
      labels:
        app.kubernetes.io/component: nats-passwords
        app.kubernetes.io/instance: tokenherd
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: tokenherd
        app.kubernetes.io/version: 0.2.0
    spec:
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: tokenherd-nats-passwords
      restartPolicy: OnFailure
      containers:
        - name: nats-passwords
          image: "tokenherd:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [nats-passwords, tokenherd-nats, --namespace, "tokenherd"]
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}

---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtoken
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: oldObject == null || dyn(object.spec).exists(key, key != 'disabled'
      && !(key in dyn(oldObject.spec) && dyn(oldObject.spec)[key] == dyn(object.spec)[key]))
      || dyn(oldObject.spec).exists(key, key != 'disabled' && !(key in dyn(object.spec)))
      || (dyn(oldObject.spec).?disabled.orValue(false) && !dyn(object.spec).?disabled.orValue(false))
    name: asks-for-something
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - tokenherd.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - managedtokens
      scope: '*'
  validations:
  - expression: variables.local || namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''spec.cluster reaches outside the namespace '' + variables.home
      + '', which lacks the label tokenherd.io/privileged=true'''
    reason: Forbidden
  - expression: variables.accountNamespace == variables.home || namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''spec.serviceAccount.namespace reaches outside the namespace
      '' + variables.home + '', which lacks the label tokenherd.io/privileged=true'''
    reason: Forbidden
  - expression: variables.bindingNamespaces.all(each, each.all(place, place == variables.home))
      || namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''spec.bindings reaches outside the namespace '' + variables.home
      + '', which lacks the label tokenherd.io/privileged=true'''
    reason: Forbidden
  - expression: '!(!variables.local) || authorizer.group(''tokenherd.io'').resource(''clusters'').namespace(variables.home).name(variables.cluster).check(''use'').allowed()'
    messageExpression: '''spec.cluster needs a permission that you lack: use clusters.tokenherd.io''
      + (variables.cluster == '''' ? '''' : '' named '' + variables.cluster) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: authorizer.group('').resource('secrets').namespace(variables.home).check('create').allowed()
    messageExpression: '''spec.secret needs a permission that you lack: create secrets''
      + (variables.home == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(variables.spec.?secret.?adopt.orValue(false)) || authorizer.group('''').resource(''secrets'').namespace(variables.home).name(variables.spec.secret.name).check(''patch'').allowed()'
    messageExpression: '''spec.secret.adopt needs a permission that you lack: patch
      secrets'' + (variables.spec.secret.name == '''' ? '''' : '' named '' + variables.spec.secret.name)
      + (variables.home == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(has(variables.spec.preflight)) || authorizer.group('''').resource(''configmaps'').namespace(variables.home).name(variables.spec.preflight.configMap).check(''get'').allowed()'
    messageExpression: '''spec.preflight needs a permission that you lack: get configmaps''
      + (variables.spec.preflight.configMap == '''' ? '''' : '' named '' + variables.spec.preflight.configMap)
      + (variables.home == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: size(variables.restart) <= 4
    messageExpression: '''spec.restart may have at most 4 entries'''
    reason: Forbidden
  - expression: '!(size(variables.restart) > 0 && variables.restart[0].kind != ''PushSecret'')
      || authorizer.group(''apps'').resource(variables.restart[0].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[0].name).check(''patch'').allowed()'
    messageExpression: '''spec.restart[0] needs a permission that you lack: patch
      '' + variables.restart[0].kind.lowerAscii() + ''s.apps'' + (variables.restart[0].name
      == '''' ? '''' : '' named '' + variables.restart[0].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 0 && variables.restart[0].kind == ''PushSecret'')
      || authorizer.group(''external-secrets.io'').resource(variables.restart[0].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[0].name).check(''patch'').allowed()'
    messageExpression: '''spec.restart[0] needs a permission that you lack: patch
      '' + variables.restart[0].kind.lowerAscii() + ''s.external-secrets.io'' + (variables.restart[0].name
      == '''' ? '''' : '' named '' + variables.restart[0].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 1 && variables.restart[1].kind != ''PushSecret'')
      || authorizer.group(''apps'').resource(variables.restart[1].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[1].name).check(''patch'').allowed()'
    messageExpression: '''spec.restart[1] needs a permission that you lack: patch
      '' + variables.restart[1].kind.lowerAscii() + ''s.apps'' + (variables.restart[1].name
      == '''' ? '''' : '' named '' + variables.restart[1].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 1 && variables.restart[1].kind == ''PushSecret'')
      || authorizer.group(''external-secrets.io'').resource(variables.restart[1].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[1].name).check(''patch'').allowed()'
    messageExpression: '''spec.restart[1] needs a permission that you lack: patch
      '' + variables.restart[1].kind.lowerAscii() + ''s.external-secrets.io'' + (variables.restart[1].name
      == '''' ? '''' : '' named '' + variables.restart[1].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 2 && variables.restart[2].kind != ''PushSecret'')
      || authorizer.group(''apps'').resource(variables.restart[2].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[2].name).check(''patch'').allowed()'
    messageExpression: '''spec.restart[2] needs a permission that you lack: patch
      '' + variables.restart[2].kind.lowerAscii() + ''s.apps'' + (variables.restart[2].name
      == '''' ? '''' : '' named '' + variables.restart[2].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 2 && variables.restart[2].kind == ''PushSecret'')
      || authorizer.group(''external-secrets.io'').resource(variables.restart[2].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[2].name).check(''patch'').allowed()'
    messageExpression: '''spec.restart[2] needs a permission that you lack: patch
      '' + variables.restart[2].kind.lowerAscii() + ''s.external-secrets.io'' + (variables.restart[2].name
      == '''' ? '''' : '' named '' + variables.restart[2].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 3 && variables.restart[3].kind != ''PushSecret'')
      || authorizer.group(''apps'').resource(variables.restart[3].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[3].name).check(''patch'').allowed()'
    messageExpression: '''spec.restart[3] needs a permission that you lack: patch
      '' + variables.restart[3].kind.lowerAscii() + ''s.apps'' + (variables.restart[3].name
      == '''' ? '''' : '' named '' + variables.restart[3].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 3 && variables.restart[3].kind == ''PushSecret'')
      || authorizer.group(''external-secrets.io'').resource(variables.restart[3].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[3].name).check(''patch'').allowed()'
    messageExpression: '''spec.restart[3] needs a permission that you lack: patch
      '' + variables.restart[3].kind.lowerAscii() + ''s.external-secrets.io'' + (variables.restart[3].name
      == '''' ? '''' : '' named '' + variables.restart[3].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(variables.local) || authorizer.group('''').resource(''serviceaccounts'').subresource(''token'').namespace(variables.accountNamespace).name(variables.account).check(''create'').allowed()'
    messageExpression: '''spec.serviceAccount needs a permission that you lack: create
      serviceaccounts/token'' + (variables.account == '''' ? '''' : '' named '' +
      variables.account) + (variables.accountNamespace == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && variables.accountNamespace != variables.home)
      || authorizer.group('''').resource(''secrets'').namespace(variables.accountNamespace).check(''create'').allowed()'
    messageExpression: '''spec.serviceAccount.namespace needs a permission that you
      lack: create secrets'' + (variables.accountNamespace == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && variables.spec.?serviceAccount.?create.orValue(true))
      || authorizer.group('''').resource(''serviceaccounts'').namespace(variables.accountNamespace).check(''create'').allowed()'
    messageExpression: '''spec.serviceAccount.create needs a permission that you lack:
      create serviceaccounts'' + (variables.accountNamespace == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?serviceAccount.?imagePullSecrets.orValue([]))
      > 0) || authorizer.group('''').resource(''serviceaccounts'').namespace(variables.accountNamespace).name(variables.account).check(''patch'').allowed()'
    messageExpression: '''spec.serviceAccount.imagePullSecrets needs a permission
      that you lack: patch serviceaccounts'' + (variables.account == '''' ? '''' :
      '' named '' + variables.account) + (variables.accountNamespace == '''' ? ''
      cluster-wide'' : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?serviceAccount.?labels.orValue({}))
      > 0) || authorizer.group('''').resource(''serviceaccounts'').namespace(variables.accountNamespace).name(variables.account).check(''patch'').allowed()'
    messageExpression: '''spec.serviceAccount.labels needs a permission that you lack:
      patch serviceaccounts'' + (variables.account == '''' ? '''' : '' named '' +
      variables.account) + (variables.accountNamespace == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?serviceAccount.?annotations.orValue({}))
      > 0) || authorizer.group('''').resource(''serviceaccounts'').namespace(variables.accountNamespace).name(variables.account).check(''patch'').allowed()'
    messageExpression: '''spec.serviceAccount.annotations needs a permission that
      you lack: patch serviceaccounts'' + (variables.account == '''' ? '''' : '' named
      '' + variables.account) + (variables.accountNamespace == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && variables.spec.?token.?legacy.orValue(false))
      || authorizer.group('''').resource(''secrets'').namespace(variables.accountNamespace).check(''get'').allowed()'
    messageExpression: '''spec.token.legacy needs a permission that you lack: get
      secrets'' + (variables.accountNamespace == '''' ? '' cluster-wide'' : '' in
      the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?rules.orValue([])) > 0)
      || authorizer.group(''rbac.authorization.k8s.io'').resource(''roles'').namespace(variables.accountNamespace).check(''escalate'').allowed()'
    messageExpression: '''spec.rules needs a permission that you lack: escalate roles.rbac.authorization.k8s.io''
      + (variables.accountNamespace == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?rules.orValue([])) > 0)
      || authorizer.group(''rbac.authorization.k8s.io'').resource(''roles'').namespace(variables.accountNamespace).check(''bind'').allowed()'
    messageExpression: '''spec.rules needs a permission that you lack: bind roles.rbac.authorization.k8s.io''
      + (variables.accountNamespace == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?rules.orValue([])) > 0)
      || authorizer.group(''rbac.authorization.k8s.io'').resource(''roles'').namespace(variables.accountNamespace).check(''create'').allowed()'
    messageExpression: '''spec.rules needs a permission that you lack: create roles.rbac.authorization.k8s.io''
      + (variables.accountNamespace == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?rules.orValue([])) > 0)
      || authorizer.group(''rbac.authorization.k8s.io'').resource(''rolebindings'').namespace(variables.accountNamespace).check(''create'').allowed()'
    messageExpression: '''spec.rules needs a permission that you lack: create rolebindings.rbac.authorization.k8s.io''
      + (variables.accountNamespace == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.accountNamespace)'
    reason: Forbidden
  variables:
  - expression: dyn(object.spec)
    name: spec
  - expression: request.namespace
    name: home
  - expression: variables.spec.?cluster.orValue('local')
    name: cluster
  - expression: variables.cluster == 'local'
    name: local
  - expression: variables.spec.?serviceAccount.?name.orValue(object.metadata.name)
    name: account
  - expression: variables.spec.?serviceAccount[?'namespace'].orValue(variables.home)
    name: accountNamespace
  - expression: variables.spec.?bindings.orValue([])
    name: bindings
  - expression: 'variables.bindings.map(binding, binding.?clusterWide.orValue(false)
      || has(binding.namespaceSelector) ? dyn(['''']) : size(binding.?namespaces.orValue([]))
      > 0 ? binding.namespaces : dyn([binding[?''namespace''].orValue(variables.accountNamespace)]))'
    name: bindingNamespaces
  - expression: variables.spec.?restart.orValue([])
    name: restart
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtoken-bindings
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: oldObject == null || dyn(object.spec).exists(key, key != 'disabled'
      && !(key in dyn(oldObject.spec) && dyn(oldObject.spec)[key] == dyn(object.spec)[key]))
      || dyn(oldObject.spec).exists(key, key != 'disabled' && !(key in dyn(object.spec)))
      || (dyn(oldObject.spec).?disabled.orValue(false) && !dyn(object.spec).?disabled.orValue(false))
    name: asks-for-something
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - tokenherd.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - managedtokens
      scope: '*'
  validations:
  - expression: variables.local || namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''spec.cluster reaches outside the namespace '' + variables.home
      + '', which lacks the label tokenherd.io/privileged=true'''
    reason: Forbidden
  - expression: variables.accountNamespace == variables.home || namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''spec.serviceAccount.namespace reaches outside the namespace
      '' + variables.home + '', which lacks the label tokenherd.io/privileged=true'''
    reason: Forbidden
  - expression: variables.bindingNamespaces.all(each, each.all(place, place == variables.home))
      || namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''spec.bindings reaches outside the namespace '' + variables.home
      + '', which lacks the label tokenherd.io/privileged=true'''
    reason: Forbidden
  - expression: size(variables.bindings) <= 12
    messageExpression: '''spec.bindings may have at most 12 entries'''
    reason: Forbidden
  - expression: '!(size(variables.places) > 0) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[0].roles).namespace(variables.places[0].where).name(variables.places[0].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[0].field + '' needs a
      permission that you lack: bind '' + variables.places[0].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[0].role == '''' ? '''' : '' named '' + variables.places[0].role)
      + (variables.places[0].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[0].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 0) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[0].bindings).namespace(variables.places[0].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[0].field + '' needs a
      permission that you lack: create '' + variables.places[0].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[0].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[0].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 1) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[1].roles).namespace(variables.places[1].where).name(variables.places[1].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[1].field + '' needs a
      permission that you lack: bind '' + variables.places[1].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[1].role == '''' ? '''' : '' named '' + variables.places[1].role)
      + (variables.places[1].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[1].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 1) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[1].bindings).namespace(variables.places[1].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[1].field + '' needs a
      permission that you lack: create '' + variables.places[1].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[1].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[1].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 2) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[2].roles).namespace(variables.places[2].where).name(variables.places[2].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[2].field + '' needs a
      permission that you lack: bind '' + variables.places[2].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[2].role == '''' ? '''' : '' named '' + variables.places[2].role)
      + (variables.places[2].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[2].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 2) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[2].bindings).namespace(variables.places[2].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[2].field + '' needs a
      permission that you lack: create '' + variables.places[2].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[2].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[2].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 3) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[3].roles).namespace(variables.places[3].where).name(variables.places[3].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[3].field + '' needs a
      permission that you lack: bind '' + variables.places[3].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[3].role == '''' ? '''' : '' named '' + variables.places[3].role)
      + (variables.places[3].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[3].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 3) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[3].bindings).namespace(variables.places[3].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[3].field + '' needs a
      permission that you lack: create '' + variables.places[3].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[3].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[3].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 4) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[4].roles).namespace(variables.places[4].where).name(variables.places[4].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[4].field + '' needs a
      permission that you lack: bind '' + variables.places[4].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[4].role == '''' ? '''' : '' named '' + variables.places[4].role)
      + (variables.places[4].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[4].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 4) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[4].bindings).namespace(variables.places[4].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[4].field + '' needs a
      permission that you lack: create '' + variables.places[4].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[4].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[4].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 5) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[5].roles).namespace(variables.places[5].where).name(variables.places[5].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[5].field + '' needs a
      permission that you lack: bind '' + variables.places[5].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[5].role == '''' ? '''' : '' named '' + variables.places[5].role)
      + (variables.places[5].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[5].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 5) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[5].bindings).namespace(variables.places[5].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[5].field + '' needs a
      permission that you lack: create '' + variables.places[5].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[5].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[5].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 6) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[6].roles).namespace(variables.places[6].where).name(variables.places[6].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[6].field + '' needs a
      permission that you lack: bind '' + variables.places[6].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[6].role == '''' ? '''' : '' named '' + variables.places[6].role)
      + (variables.places[6].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[6].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 6) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[6].bindings).namespace(variables.places[6].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[6].field + '' needs a
      permission that you lack: create '' + variables.places[6].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[6].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[6].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 7) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[7].roles).namespace(variables.places[7].where).name(variables.places[7].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[7].field + '' needs a
      permission that you lack: bind '' + variables.places[7].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[7].role == '''' ? '''' : '' named '' + variables.places[7].role)
      + (variables.places[7].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[7].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 7) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[7].bindings).namespace(variables.places[7].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[7].field + '' needs a
      permission that you lack: create '' + variables.places[7].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[7].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[7].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 8) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[8].roles).namespace(variables.places[8].where).name(variables.places[8].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[8].field + '' needs a
      permission that you lack: bind '' + variables.places[8].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[8].role == '''' ? '''' : '' named '' + variables.places[8].role)
      + (variables.places[8].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[8].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 8) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[8].bindings).namespace(variables.places[8].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[8].field + '' needs a
      permission that you lack: create '' + variables.places[8].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[8].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[8].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 9) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[9].roles).namespace(variables.places[9].where).name(variables.places[9].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[9].field + '' needs a
      permission that you lack: bind '' + variables.places[9].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[9].role == '''' ? '''' : '' named '' + variables.places[9].role)
      + (variables.places[9].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[9].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 9) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[9].bindings).namespace(variables.places[9].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[9].field + '' needs a
      permission that you lack: create '' + variables.places[9].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[9].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[9].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 10) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[10].roles).namespace(variables.places[10].where).name(variables.places[10].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[10].field + '' needs
      a permission that you lack: bind '' + variables.places[10].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[10].role == '''' ? '''' : '' named '' + variables.places[10].role)
      + (variables.places[10].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[10].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 10) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[10].bindings).namespace(variables.places[10].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[10].field + '' needs
      a permission that you lack: create '' + variables.places[10].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[10].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[10].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 11) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[11].roles).namespace(variables.places[11].where).name(variables.places[11].role).check(''bind'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[11].field + '' needs
      a permission that you lack: bind '' + variables.places[11].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[11].role == '''' ? '''' : '' named '' + variables.places[11].role)
      + (variables.places[11].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[11].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 11) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[11].bindings).namespace(variables.places[11].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[11].field + '' needs
      a permission that you lack: create '' + variables.places[11].bindings + ''.rbac.authorization.k8s.io''
      + (variables.places[11].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[11].where)'
    reason: Forbidden
  variables:
  - expression: dyn(object.spec)
    name: spec
  - expression: request.namespace
    name: home
  - expression: variables.spec.?cluster.orValue('local')
    name: cluster
  - expression: variables.cluster == 'local'
    name: local
  - expression: variables.spec.?serviceAccount.?name.orValue(object.metadata.name)
    name: account
  - expression: variables.spec.?serviceAccount[?'namespace'].orValue(variables.home)
    name: accountNamespace
  - expression: variables.spec.?bindings.orValue([])
    name: bindings
  - expression: 'variables.bindings.map(binding, binding.?clusterWide.orValue(false)
      || has(binding.namespaceSelector) ? dyn(['''']) : size(binding.?namespaces.orValue([]))
      > 0 ? binding.namespaces : dyn([binding[?''namespace''].orValue(variables.accountNamespace)]))'
    name: bindingNamespaces
  - expression: variables.spec.?restart.orValue([])
    name: restart
  - expression: variables.bindingNamespaces.map(each, size(each)).sum() <= 12
    name: fits
  - expression: '[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11].filter(index, variables.local
      && index < size(variables.bindings))'
    name: indexes
  - expression: variables.indexes.map(index, !variables.fits && size(variables.bindingNamespaces[index])
      > 1)
    name: widened
  - expression: 'variables.bindings.map(binding, binding.?clusterWide.orValue(false)
      ? ''cluster'' : '''')'
    name: scopes
  - expression: variables.bindings.map(binding, binding.?role.orValue(binding.?clusterRole.orValue('')))
    name: roles
  - expression: 'variables.indexes.map(index, (variables.widened[index] ? dyn([''''])
      : dyn(variables.bindingNamespaces[index])).map(place, {''where'': string(place),
      ''field'': ''['' + string(index) + (variables.widened[index] ? ''], with over
      12 namespaces in all bindings,'' : '']''), ''role'': string(variables.roles[index]),
      ''roles'': (has(variables.bindings[index].clusterRole) ? ''cluster'' : string(variables.scopes[index]))
      + ''roles'', ''bindings'': string(variables.scopes[index]) + ''rolebindings''}))'
    name: entries
  - expression: dyn(variables.entries[?0].orValue([])) + dyn(variables.entries[?1].orValue([]))
      + dyn(variables.entries[?2].orValue([])) + dyn(variables.entries[?3].orValue([]))
      + dyn(variables.entries[?4].orValue([])) + dyn(variables.entries[?5].orValue([]))
      + dyn(variables.entries[?6].orValue([])) + dyn(variables.entries[?7].orValue([]))
      + dyn(variables.entries[?8].orValue([])) + dyn(variables.entries[?9].orValue([]))
      + dyn(variables.entries[?10].orValue([])) + dyn(variables.entries[?11].orValue([]))
    name: places
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtoken-roles
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: dyn(object.spec).?bindings.orValue([]).exists(binding, has(binding.rules))
      && (oldObject == null || dyn(object.spec).exists(key, key != 'disabled' && !(key
      in dyn(oldObject.spec) && dyn(oldObject.spec)[key] == dyn(object.spec)[key]))
      || dyn(oldObject.spec).exists(key, key != 'disabled' && !(key in dyn(object.spec)))
      || (dyn(oldObject.spec).?disabled.orValue(false) && !dyn(object.spec).?disabled.orValue(false)))
    name: asks-for-something
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - tokenherd.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - managedtokens
      scope: '*'
  validations:
  - expression: variables.local || namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''spec.cluster reaches outside the namespace '' + variables.home
      + '', which lacks the label tokenherd.io/privileged=true'''
    reason: Forbidden
  - expression: variables.accountNamespace == variables.home || namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''spec.serviceAccount.namespace reaches outside the namespace
      '' + variables.home + '', which lacks the label tokenherd.io/privileged=true'''
    reason: Forbidden
  - expression: variables.bindingNamespaces.all(each, each.all(place, place == variables.home))
      || namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''spec.bindings reaches outside the namespace '' + variables.home
      + '', which lacks the label tokenherd.io/privileged=true'''
    reason: Forbidden
  - expression: '!(size(variables.places) > 0 && variables.places[0].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[0].roles).namespace(variables.places[0].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[0].field + '' needs a
      permission that you lack: escalate '' + variables.places[0].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[0].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[0].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 0 && variables.places[0].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[0].roles).namespace(variables.places[0].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[0].field + '' needs a
      permission that you lack: create '' + variables.places[0].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[0].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[0].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 1 && variables.places[1].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[1].roles).namespace(variables.places[1].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[1].field + '' needs a
      permission that you lack: escalate '' + variables.places[1].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[1].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[1].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 1 && variables.places[1].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[1].roles).namespace(variables.places[1].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[1].field + '' needs a
      permission that you lack: create '' + variables.places[1].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[1].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[1].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 2 && variables.places[2].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[2].roles).namespace(variables.places[2].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[2].field + '' needs a
      permission that you lack: escalate '' + variables.places[2].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[2].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[2].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 2 && variables.places[2].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[2].roles).namespace(variables.places[2].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[2].field + '' needs a
      permission that you lack: create '' + variables.places[2].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[2].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[2].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 3 && variables.places[3].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[3].roles).namespace(variables.places[3].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[3].field + '' needs a
      permission that you lack: escalate '' + variables.places[3].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[3].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[3].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 3 && variables.places[3].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[3].roles).namespace(variables.places[3].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[3].field + '' needs a
      permission that you lack: create '' + variables.places[3].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[3].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[3].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 4 && variables.places[4].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[4].roles).namespace(variables.places[4].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[4].field + '' needs a
      permission that you lack: escalate '' + variables.places[4].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[4].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[4].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 4 && variables.places[4].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[4].roles).namespace(variables.places[4].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[4].field + '' needs a
      permission that you lack: create '' + variables.places[4].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[4].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[4].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 5 && variables.places[5].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[5].roles).namespace(variables.places[5].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[5].field + '' needs a
      permission that you lack: escalate '' + variables.places[5].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[5].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[5].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 5 && variables.places[5].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[5].roles).namespace(variables.places[5].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[5].field + '' needs a
      permission that you lack: create '' + variables.places[5].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[5].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[5].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 6 && variables.places[6].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[6].roles).namespace(variables.places[6].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[6].field + '' needs a
      permission that you lack: escalate '' + variables.places[6].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[6].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[6].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 6 && variables.places[6].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[6].roles).namespace(variables.places[6].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[6].field + '' needs a
      permission that you lack: create '' + variables.places[6].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[6].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[6].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 7 && variables.places[7].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[7].roles).namespace(variables.places[7].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[7].field + '' needs a
      permission that you lack: escalate '' + variables.places[7].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[7].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[7].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 7 && variables.places[7].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[7].roles).namespace(variables.places[7].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[7].field + '' needs a
      permission that you lack: create '' + variables.places[7].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[7].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[7].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 8 && variables.places[8].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[8].roles).namespace(variables.places[8].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[8].field + '' needs a
      permission that you lack: escalate '' + variables.places[8].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[8].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[8].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 8 && variables.places[8].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[8].roles).namespace(variables.places[8].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[8].field + '' needs a
      permission that you lack: create '' + variables.places[8].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[8].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[8].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 9 && variables.places[9].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[9].roles).namespace(variables.places[9].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[9].field + '' needs a
      permission that you lack: escalate '' + variables.places[9].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[9].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[9].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 9 && variables.places[9].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[9].roles).namespace(variables.places[9].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[9].field + '' needs a
      permission that you lack: create '' + variables.places[9].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[9].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[9].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 10 && variables.places[10].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[10].roles).namespace(variables.places[10].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[10].field + '' needs
      a permission that you lack: escalate '' + variables.places[10].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[10].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[10].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 10 && variables.places[10].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[10].roles).namespace(variables.places[10].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[10].field + '' needs
      a permission that you lack: create '' + variables.places[10].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[10].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[10].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 11 && variables.places[11].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[11].roles).namespace(variables.places[11].where).check(''escalate'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[11].field + '' needs
      a permission that you lack: escalate '' + variables.places[11].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[11].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[11].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 11 && variables.places[11].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[11].roles).namespace(variables.places[11].where).check(''create'').allowed()'
    messageExpression: '''spec.bindings'' + variables.places[11].field + '' needs
      a permission that you lack: create '' + variables.places[11].roles + ''.rbac.authorization.k8s.io''
      + (variables.places[11].where == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.places[11].where)'
    reason: Forbidden
  variables:
  - expression: dyn(object.spec)
    name: spec
  - expression: request.namespace
    name: home
  - expression: variables.spec.?cluster.orValue('local')
    name: cluster
  - expression: variables.cluster == 'local'
    name: local
  - expression: variables.spec.?serviceAccount.?name.orValue(object.metadata.name)
    name: account
  - expression: variables.spec.?serviceAccount[?'namespace'].orValue(variables.home)
    name: accountNamespace
  - expression: variables.spec.?bindings.orValue([])
    name: bindings
  - expression: 'variables.bindings.map(binding, binding.?clusterWide.orValue(false)
      || has(binding.namespaceSelector) ? dyn(['''']) : size(binding.?namespaces.orValue([]))
      > 0 ? binding.namespaces : dyn([binding[?''namespace''].orValue(variables.accountNamespace)]))'
    name: bindingNamespaces
  - expression: variables.spec.?restart.orValue([])
    name: restart
  - expression: variables.bindingNamespaces.map(each, size(each)).sum() <= 12
    name: fits
  - expression: '[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11].filter(index, variables.local
      && index < size(variables.bindings))'
    name: indexes
  - expression: variables.indexes.map(index, !variables.fits && size(variables.bindingNamespaces[index])
      > 1)
    name: widened
  - expression: 'variables.bindings.map(binding, binding.?clusterWide.orValue(false)
      ? ''cluster'' : '''')'
    name: scopes
  - expression: variables.bindings.map(binding, binding.?role.orValue(binding.?clusterRole.orValue('')))
    name: roles
  - expression: 'variables.indexes.map(index, (variables.widened[index] ? dyn([''''])
      : dyn(variables.bindingNamespaces[index])).map(place, {''where'': string(place),
      ''field'': ''['' + string(index) + (variables.widened[index] ? ''], with over
      12 namespaces in all bindings,'' : '']''), ''role'': string(variables.roles[index]),
      ''roles'': (has(variables.bindings[index].clusterRole) ? ''cluster'' : string(variables.scopes[index]))
      + ''roles'', ''bindings'': string(variables.scopes[index]) + ''rolebindings''}))'
    name: entries
  - expression: dyn(variables.entries[?0].orValue([])) + dyn(variables.entries[?1].orValue([]))
      + dyn(variables.entries[?2].orValue([])) + dyn(variables.entries[?3].orValue([]))
      + dyn(variables.entries[?4].orValue([])) + dyn(variables.entries[?5].orValue([]))
      + dyn(variables.entries[?6].orValue([])) + dyn(variables.entries[?7].orValue([]))
      + dyn(variables.entries[?8].orValue([])) + dyn(variables.entries[?9].orValue([]))
      + dyn(variables.entries[?10].orValue([])) + dyn(variables.entries[?11].orValue([]))
    name: places
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtoken-deletion
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: dyn(oldObject).?status.?serviceAccountUID.hasValue() && dyn(oldObject).?spec.?deletionPolicy.orValue('Delete')
      != dyn(oldObject).?status.?deletionPolicy.orValue('Delete')
    name: asks-for-something
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - tokenherd.io
      apiVersions:
      - '*'
      operations:
      - DELETE
      resources:
      - managedtokens
      scope: '*'
  validations:
  - expression: has(namespaceObject.metadata.deletionTimestamp)
    messageExpression: '''tokenherd has not yet applied deletionPolicy: '' + variables.asked
      + ''. Try again in a moment, or set it back to '' + variables.applied'
    reason: Forbidden
  variables:
  - expression: dyn(oldObject).?spec.?deletionPolicy.orValue('Delete')
    name: asked
  - expression: dyn(oldObject).?status.?deletionPolicy.orValue('Delete')
    name: applied
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-privileged-namespace
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: object.metadata.?labels[?'tokenherd.io/privileged'].orValue('') ==
      'true' && (oldObject == null || !(oldObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'))
    name: asks-for-something
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - namespaces
      - namespaces/status
      - namespaces/finalize
      scope: '*'
  validations:
  - expression: authorizer.group('').resource('namespaces').namespace(variables.wholeCluster).check('patch').allowed()
    messageExpression: '''the label tokenherd.io/privileged needs a permission that
      you lack: patch namespaces'' + (variables.wholeCluster == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.wholeCluster)'
    reason: Forbidden
  variables:
  - expression: ''''''
    name: wholeCluster
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtokenset
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: oldObject == null || object.spec != oldObject.spec
    name: asks-for-something
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - tokenherd.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - managedtokensets
      scope: '*'
  validations:
  - expression: namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''a ManagedTokenSet needs the label tokenherd.io/privileged=true
      on its namespace '' + request.namespace'
    reason: Forbidden
  - expression: authorizer.group('tokenherd.io').resource('managedtokens').namespace(variables.home).check('create').allowed()
    messageExpression: '''each child needs a permission that you lack: create managedtokens.tokenherd.io''
      + (variables.home == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(!variables.local) || authorizer.group(''tokenherd.io'').resource(''clusters'').namespace(variables.home).name(variables.cluster).check(''use'').allowed()'
    messageExpression: '''spec.template.spec.cluster needs a permission that you lack:
      use clusters.tokenherd.io'' + (variables.cluster == '''' ? '''' : '' named ''
      + variables.cluster) + (variables.home == '''' ? '' cluster-wide'' : '' in the
      namespace '' + variables.home)'
    reason: Forbidden
  - expression: authorizer.group('').resource('secrets').namespace(variables.home).check('create').allowed()
    messageExpression: '''spec.template.spec.secret needs a permission that you lack:
      create secrets'' + (variables.home == '''' ? '' cluster-wide'' : '' in the namespace
      '' + variables.home)'
    reason: Forbidden
  - expression: '!(variables.spec.?secret.?adopt.orValue(false)) || authorizer.group('''').resource(''secrets'').namespace(variables.home).name(variables.spec.secret.name).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.secret.adopt needs a permission that
      you lack: patch secrets'' + (variables.spec.secret.name == '''' ? '''' : ''
      named '' + variables.spec.secret.name) + (variables.home == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(has(variables.spec.preflight)) || authorizer.group('''').resource(''configmaps'').namespace(variables.home).name(variables.spec.preflight.configMap).check(''get'').allowed()'
    messageExpression: '''spec.template.spec.preflight needs a permission that you
      lack: get configmaps'' + (variables.spec.preflight.configMap == '''' ? ''''
      : '' named '' + variables.spec.preflight.configMap) + (variables.home == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: size(variables.restart) <= 4
    messageExpression: '''spec.template.spec.restart may have at most 4 entries'''
    reason: Forbidden
  - expression: '!(size(variables.restart) > 0 && variables.restart[0].kind != ''PushSecret'')
      || authorizer.group(''apps'').resource(variables.restart[0].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[0].name).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.restart[0] needs a permission that you
      lack: patch '' + variables.restart[0].kind.lowerAscii() + ''s.apps'' + (variables.restart[0].name
      == '''' ? '''' : '' named '' + variables.restart[0].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 0 && variables.restart[0].kind == ''PushSecret'')
      || authorizer.group(''external-secrets.io'').resource(variables.restart[0].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[0].name).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.restart[0] needs a permission that you
      lack: patch '' + variables.restart[0].kind.lowerAscii() + ''s.external-secrets.io''
      + (variables.restart[0].name == '''' ? '''' : '' named '' + variables.restart[0].name)
      + (variables.home == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 1 && variables.restart[1].kind != ''PushSecret'')
      || authorizer.group(''apps'').resource(variables.restart[1].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[1].name).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.restart[1] needs a permission that you
      lack: patch '' + variables.restart[1].kind.lowerAscii() + ''s.apps'' + (variables.restart[1].name
      == '''' ? '''' : '' named '' + variables.restart[1].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 1 && variables.restart[1].kind == ''PushSecret'')
      || authorizer.group(''external-secrets.io'').resource(variables.restart[1].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[1].name).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.restart[1] needs a permission that you
      lack: patch '' + variables.restart[1].kind.lowerAscii() + ''s.external-secrets.io''
      + (variables.restart[1].name == '''' ? '''' : '' named '' + variables.restart[1].name)
      + (variables.home == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 2 && variables.restart[2].kind != ''PushSecret'')
      || authorizer.group(''apps'').resource(variables.restart[2].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[2].name).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.restart[2] needs a permission that you
      lack: patch '' + variables.restart[2].kind.lowerAscii() + ''s.apps'' + (variables.restart[2].name
      == '''' ? '''' : '' named '' + variables.restart[2].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 2 && variables.restart[2].kind == ''PushSecret'')
      || authorizer.group(''external-secrets.io'').resource(variables.restart[2].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[2].name).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.restart[2] needs a permission that you
      lack: patch '' + variables.restart[2].kind.lowerAscii() + ''s.external-secrets.io''
      + (variables.restart[2].name == '''' ? '''' : '' named '' + variables.restart[2].name)
      + (variables.home == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 3 && variables.restart[3].kind != ''PushSecret'')
      || authorizer.group(''apps'').resource(variables.restart[3].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[3].name).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.restart[3] needs a permission that you
      lack: patch '' + variables.restart[3].kind.lowerAscii() + ''s.apps'' + (variables.restart[3].name
      == '''' ? '''' : '' named '' + variables.restart[3].name) + (variables.home
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(size(variables.restart) > 3 && variables.restart[3].kind == ''PushSecret'')
      || authorizer.group(''external-secrets.io'').resource(variables.restart[3].kind.lowerAscii()
      + ''s'').namespace(variables.home).name(variables.restart[3].name).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.restart[3] needs a permission that you
      lack: patch '' + variables.restart[3].kind.lowerAscii() + ''s.external-secrets.io''
      + (variables.restart[3].name == '''' ? '''' : '' named '' + variables.restart[3].name)
      + (variables.home == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.home)'
    reason: Forbidden
  - expression: '!(variables.local) || authorizer.group('''').resource(''serviceaccounts'').subresource(''token'').namespace(variables.accountNamespace).name(variables.account).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.serviceAccount needs a permission that
      you lack: create serviceaccounts/token'' + (variables.account == '''' ? ''''
      : '' named '' + variables.account) + (variables.accountNamespace == '''' ? ''
      cluster-wide'' : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && variables.accountNamespace != variables.home)
      || authorizer.group('''').resource(''secrets'').namespace(variables.accountNamespace).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.serviceAccount.namespace needs a permission
      that you lack: create secrets'' + (variables.accountNamespace == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && variables.spec.?serviceAccount.?create.orValue(true))
      || authorizer.group('''').resource(''serviceaccounts'').namespace(variables.accountNamespace).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.serviceAccount.create needs a permission
      that you lack: create serviceaccounts'' + (variables.accountNamespace == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?serviceAccount.?imagePullSecrets.orValue([]))
      > 0) || authorizer.group('''').resource(''serviceaccounts'').namespace(variables.accountNamespace).name(variables.account).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.serviceAccount.imagePullSecrets needs
      a permission that you lack: patch serviceaccounts'' + (variables.account ==
      '''' ? '''' : '' named '' + variables.account) + (variables.accountNamespace
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?serviceAccount.?labels.orValue({}))
      > 0) || authorizer.group('''').resource(''serviceaccounts'').namespace(variables.accountNamespace).name(variables.account).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.serviceAccount.labels needs a permission
      that you lack: patch serviceaccounts'' + (variables.account == '''' ? '''' :
      '' named '' + variables.account) + (variables.accountNamespace == '''' ? ''
      cluster-wide'' : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?serviceAccount.?annotations.orValue({}))
      > 0) || authorizer.group('''').resource(''serviceaccounts'').namespace(variables.accountNamespace).name(variables.account).check(''patch'').allowed()'
    messageExpression: '''spec.template.spec.serviceAccount.annotations needs a permission
      that you lack: patch serviceaccounts'' + (variables.account == '''' ? '''' :
      '' named '' + variables.account) + (variables.accountNamespace == '''' ? ''
      cluster-wide'' : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && variables.spec.?token.?legacy.orValue(false))
      || authorizer.group('''').resource(''secrets'').namespace(variables.accountNamespace).check(''get'').allowed()'
    messageExpression: '''spec.template.spec.token.legacy needs a permission that
      you lack: get secrets'' + (variables.accountNamespace == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?rules.orValue([])) > 0)
      || authorizer.group(''rbac.authorization.k8s.io'').resource(''roles'').namespace(variables.accountNamespace).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.rules needs a permission that you lack:
      escalate roles.rbac.authorization.k8s.io'' + (variables.accountNamespace ==
      '''' ? '' cluster-wide'' : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?rules.orValue([])) > 0)
      || authorizer.group(''rbac.authorization.k8s.io'').resource(''roles'').namespace(variables.accountNamespace).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.rules needs a permission that you lack:
      bind roles.rbac.authorization.k8s.io'' + (variables.accountNamespace == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?rules.orValue([])) > 0)
      || authorizer.group(''rbac.authorization.k8s.io'').resource(''roles'').namespace(variables.accountNamespace).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.rules needs a permission that you lack:
      create roles.rbac.authorization.k8s.io'' + (variables.accountNamespace == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  - expression: '!(variables.local && size(variables.spec.?rules.orValue([])) > 0)
      || authorizer.group(''rbac.authorization.k8s.io'').resource(''rolebindings'').namespace(variables.accountNamespace).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.rules needs a permission that you lack:
      create rolebindings.rbac.authorization.k8s.io'' + (variables.accountNamespace
      == '''' ? '' cluster-wide'' : '' in the namespace '' + variables.accountNamespace)'
    reason: Forbidden
  variables:
  - expression: dyn(dyn(object.spec).?template.?spec.orValue({}))
    name: spec
  - expression: 'has(dyn(object.spec).namespaceSelector) ? '''' : request.namespace'
    name: home
  - expression: 'has(dyn(object.spec).clusterSelector) ? '''' : variables.spec.?cluster.orValue(''local'')'
    name: cluster
  - expression: variables.cluster == 'local'
    name: local
  - expression: variables.spec.?serviceAccount.?name.orValue('')
    name: account
  - expression: variables.spec.?serviceAccount[?'namespace'].orValue(variables.home)
    name: accountNamespace
  - expression: variables.spec.?bindings.orValue([])
    name: bindings
  - expression: 'variables.bindings.map(binding, binding.?clusterWide.orValue(false)
      || has(binding.namespaceSelector) ? dyn(['''']) : size(binding.?namespaces.orValue([]))
      > 0 ? binding.namespaces : dyn([binding[?''namespace''].orValue(variables.accountNamespace)]))'
    name: bindingNamespaces
  - expression: variables.spec.?restart.orValue([])
    name: restart
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtokenset-bindings
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: oldObject == null || object.spec != oldObject.spec
    name: asks-for-something
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - tokenherd.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - managedtokensets
      scope: '*'
  validations:
  - expression: namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''a ManagedTokenSet needs the label tokenherd.io/privileged=true
      on its namespace '' + request.namespace'
    reason: Forbidden
  - expression: size(variables.bindings) <= 12
    messageExpression: '''spec.template.spec.bindings may have at most 12 entries'''
    reason: Forbidden
  - expression: '!(size(variables.places) > 0) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[0].roles).namespace(variables.places[0].where).name(variables.places[0].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[0].field
      + '' needs a permission that you lack: bind '' + variables.places[0].roles +
      ''.rbac.authorization.k8s.io'' + (variables.places[0].role == '''' ? '''' :
      '' named '' + variables.places[0].role) + (variables.places[0].where == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.places[0].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 0) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[0].bindings).namespace(variables.places[0].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[0].field
      + '' needs a permission that you lack: create '' + variables.places[0].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[0].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[0].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 1) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[1].roles).namespace(variables.places[1].where).name(variables.places[1].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[1].field
      + '' needs a permission that you lack: bind '' + variables.places[1].roles +
      ''.rbac.authorization.k8s.io'' + (variables.places[1].role == '''' ? '''' :
      '' named '' + variables.places[1].role) + (variables.places[1].where == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.places[1].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 1) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[1].bindings).namespace(variables.places[1].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[1].field
      + '' needs a permission that you lack: create '' + variables.places[1].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[1].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[1].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 2) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[2].roles).namespace(variables.places[2].where).name(variables.places[2].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[2].field
      + '' needs a permission that you lack: bind '' + variables.places[2].roles +
      ''.rbac.authorization.k8s.io'' + (variables.places[2].role == '''' ? '''' :
      '' named '' + variables.places[2].role) + (variables.places[2].where == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.places[2].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 2) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[2].bindings).namespace(variables.places[2].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[2].field
      + '' needs a permission that you lack: create '' + variables.places[2].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[2].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[2].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 3) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[3].roles).namespace(variables.places[3].where).name(variables.places[3].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[3].field
      + '' needs a permission that you lack: bind '' + variables.places[3].roles +
      ''.rbac.authorization.k8s.io'' + (variables.places[3].role == '''' ? '''' :
      '' named '' + variables.places[3].role) + (variables.places[3].where == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.places[3].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 3) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[3].bindings).namespace(variables.places[3].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[3].field
      + '' needs a permission that you lack: create '' + variables.places[3].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[3].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[3].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 4) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[4].roles).namespace(variables.places[4].where).name(variables.places[4].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[4].field
      + '' needs a permission that you lack: bind '' + variables.places[4].roles +
      ''.rbac.authorization.k8s.io'' + (variables.places[4].role == '''' ? '''' :
      '' named '' + variables.places[4].role) + (variables.places[4].where == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.places[4].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 4) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[4].bindings).namespace(variables.places[4].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[4].field
      + '' needs a permission that you lack: create '' + variables.places[4].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[4].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[4].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 5) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[5].roles).namespace(variables.places[5].where).name(variables.places[5].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[5].field
      + '' needs a permission that you lack: bind '' + variables.places[5].roles +
      ''.rbac.authorization.k8s.io'' + (variables.places[5].role == '''' ? '''' :
      '' named '' + variables.places[5].role) + (variables.places[5].where == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.places[5].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 5) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[5].bindings).namespace(variables.places[5].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[5].field
      + '' needs a permission that you lack: create '' + variables.places[5].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[5].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[5].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 6) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[6].roles).namespace(variables.places[6].where).name(variables.places[6].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[6].field
      + '' needs a permission that you lack: bind '' + variables.places[6].roles +
      ''.rbac.authorization.k8s.io'' + (variables.places[6].role == '''' ? '''' :
      '' named '' + variables.places[6].role) + (variables.places[6].where == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.places[6].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 6) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[6].bindings).namespace(variables.places[6].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[6].field
      + '' needs a permission that you lack: create '' + variables.places[6].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[6].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[6].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 7) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[7].roles).namespace(variables.places[7].where).name(variables.places[7].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[7].field
      + '' needs a permission that you lack: bind '' + variables.places[7].roles +
      ''.rbac.authorization.k8s.io'' + (variables.places[7].role == '''' ? '''' :
      '' named '' + variables.places[7].role) + (variables.places[7].where == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.places[7].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 7) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[7].bindings).namespace(variables.places[7].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[7].field
      + '' needs a permission that you lack: create '' + variables.places[7].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[7].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[7].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 8) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[8].roles).namespace(variables.places[8].where).name(variables.places[8].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[8].field
      + '' needs a permission that you lack: bind '' + variables.places[8].roles +
      ''.rbac.authorization.k8s.io'' + (variables.places[8].role == '''' ? '''' :
      '' named '' + variables.places[8].role) + (variables.places[8].where == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.places[8].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 8) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[8].bindings).namespace(variables.places[8].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[8].field
      + '' needs a permission that you lack: create '' + variables.places[8].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[8].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[8].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 9) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[9].roles).namespace(variables.places[9].where).name(variables.places[9].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[9].field
      + '' needs a permission that you lack: bind '' + variables.places[9].roles +
      ''.rbac.authorization.k8s.io'' + (variables.places[9].role == '''' ? '''' :
      '' named '' + variables.places[9].role) + (variables.places[9].where == ''''
      ? '' cluster-wide'' : '' in the namespace '' + variables.places[9].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 9) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[9].bindings).namespace(variables.places[9].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[9].field
      + '' needs a permission that you lack: create '' + variables.places[9].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[9].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[9].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 10) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[10].roles).namespace(variables.places[10].where).name(variables.places[10].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[10].field
      + '' needs a permission that you lack: bind '' + variables.places[10].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[10].role == '''' ? ''''
      : '' named '' + variables.places[10].role) + (variables.places[10].where ==
      '''' ? '' cluster-wide'' : '' in the namespace '' + variables.places[10].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 10) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[10].bindings).namespace(variables.places[10].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[10].field
      + '' needs a permission that you lack: create '' + variables.places[10].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[10].where == '''' ? ''
      cluster-wide'' : '' in the namespace '' + variables.places[10].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 11) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[11].roles).namespace(variables.places[11].where).name(variables.places[11].role).check(''bind'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[11].field
      + '' needs a permission that you lack: bind '' + variables.places[11].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[11].role == '''' ? ''''
      : '' named '' + variables.places[11].role) + (variables.places[11].where ==
      '''' ? '' cluster-wide'' : '' in the namespace '' + variables.places[11].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 11) || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[11].bindings).namespace(variables.places[11].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[11].field
      + '' needs a permission that you lack: create '' + variables.places[11].bindings
      + ''.rbac.authorization.k8s.io'' + (variables.places[11].where == '''' ? ''
      cluster-wide'' : '' in the namespace '' + variables.places[11].where)'
    reason: Forbidden
  variables:
  - expression: dyn(dyn(object.spec).?template.?spec.orValue({}))
    name: spec
  - expression: 'has(dyn(object.spec).namespaceSelector) ? '''' : request.namespace'
    name: home
  - expression: 'has(dyn(object.spec).clusterSelector) ? '''' : variables.spec.?cluster.orValue(''local'')'
    name: cluster
  - expression: variables.cluster == 'local'
    name: local
  - expression: variables.spec.?serviceAccount.?name.orValue('')
    name: account
  - expression: variables.spec.?serviceAccount[?'namespace'].orValue(variables.home)
    name: accountNamespace
  - expression: variables.spec.?bindings.orValue([])
    name: bindings
  - expression: 'variables.bindings.map(binding, binding.?clusterWide.orValue(false)
      || has(binding.namespaceSelector) ? dyn(['''']) : size(binding.?namespaces.orValue([]))
      > 0 ? binding.namespaces : dyn([binding[?''namespace''].orValue(variables.accountNamespace)]))'
    name: bindingNamespaces
  - expression: variables.spec.?restart.orValue([])
    name: restart
  - expression: variables.bindingNamespaces.map(each, size(each)).sum() <= 12
    name: fits
  - expression: '[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11].filter(index, variables.local
      && index < size(variables.bindings))'
    name: indexes
  - expression: variables.indexes.map(index, !variables.fits && size(variables.bindingNamespaces[index])
      > 1)
    name: widened
  - expression: 'variables.bindings.map(binding, binding.?clusterWide.orValue(false)
      ? ''cluster'' : '''')'
    name: scopes
  - expression: variables.bindings.map(binding, binding.?role.orValue(binding.?clusterRole.orValue('')))
    name: roles
  - expression: 'variables.indexes.map(index, (variables.widened[index] ? dyn([''''])
      : dyn(variables.bindingNamespaces[index])).map(place, {''where'': string(place),
      ''field'': ''['' + string(index) + (variables.widened[index] ? ''], with over
      12 namespaces in all bindings,'' : '']''), ''role'': string(variables.roles[index]),
      ''roles'': (has(variables.bindings[index].clusterRole) ? ''cluster'' : string(variables.scopes[index]))
      + ''roles'', ''bindings'': string(variables.scopes[index]) + ''rolebindings''}))'
    name: entries
  - expression: dyn(variables.entries[?0].orValue([])) + dyn(variables.entries[?1].orValue([]))
      + dyn(variables.entries[?2].orValue([])) + dyn(variables.entries[?3].orValue([]))
      + dyn(variables.entries[?4].orValue([])) + dyn(variables.entries[?5].orValue([]))
      + dyn(variables.entries[?6].orValue([])) + dyn(variables.entries[?7].orValue([]))
      + dyn(variables.entries[?8].orValue([])) + dyn(variables.entries[?9].orValue([]))
      + dyn(variables.entries[?10].orValue([])) + dyn(variables.entries[?11].orValue([]))
    name: places
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtokenset-roles
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: dyn(dyn(object.spec).?template.?spec.orValue({})).?bindings.orValue([]).exists(binding,
      has(binding.rules)) && (oldObject == null || object.spec != oldObject.spec)
    name: asks-for-something
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - tokenherd.io
      apiVersions:
      - '*'
      operations:
      - CREATE
      - UPDATE
      resources:
      - managedtokensets
      scope: '*'
  validations:
  - expression: namespaceObject.metadata.?labels[?'tokenherd.io/privileged'].orValue('')
      == 'true'
    messageExpression: '''a ManagedTokenSet needs the label tokenherd.io/privileged=true
      on its namespace '' + request.namespace'
    reason: Forbidden
  - expression: '!(size(variables.places) > 0 && variables.places[0].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[0].roles).namespace(variables.places[0].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[0].field
      + '' needs a permission that you lack: escalate '' + variables.places[0].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[0].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[0].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 0 && variables.places[0].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[0].roles).namespace(variables.places[0].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[0].field
      + '' needs a permission that you lack: create '' + variables.places[0].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[0].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[0].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 1 && variables.places[1].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[1].roles).namespace(variables.places[1].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[1].field
      + '' needs a permission that you lack: escalate '' + variables.places[1].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[1].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[1].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 1 && variables.places[1].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[1].roles).namespace(variables.places[1].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[1].field
      + '' needs a permission that you lack: create '' + variables.places[1].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[1].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[1].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 2 && variables.places[2].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[2].roles).namespace(variables.places[2].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[2].field
      + '' needs a permission that you lack: escalate '' + variables.places[2].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[2].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[2].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 2 && variables.places[2].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[2].roles).namespace(variables.places[2].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[2].field
      + '' needs a permission that you lack: create '' + variables.places[2].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[2].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[2].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 3 && variables.places[3].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[3].roles).namespace(variables.places[3].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[3].field
      + '' needs a permission that you lack: escalate '' + variables.places[3].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[3].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[3].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 3 && variables.places[3].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[3].roles).namespace(variables.places[3].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[3].field
      + '' needs a permission that you lack: create '' + variables.places[3].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[3].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[3].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 4 && variables.places[4].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[4].roles).namespace(variables.places[4].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[4].field
      + '' needs a permission that you lack: escalate '' + variables.places[4].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[4].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[4].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 4 && variables.places[4].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[4].roles).namespace(variables.places[4].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[4].field
      + '' needs a permission that you lack: create '' + variables.places[4].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[4].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[4].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 5 && variables.places[5].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[5].roles).namespace(variables.places[5].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[5].field
      + '' needs a permission that you lack: escalate '' + variables.places[5].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[5].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[5].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 5 && variables.places[5].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[5].roles).namespace(variables.places[5].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[5].field
      + '' needs a permission that you lack: create '' + variables.places[5].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[5].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[5].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 6 && variables.places[6].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[6].roles).namespace(variables.places[6].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[6].field
      + '' needs a permission that you lack: escalate '' + variables.places[6].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[6].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[6].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 6 && variables.places[6].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[6].roles).namespace(variables.places[6].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[6].field
      + '' needs a permission that you lack: create '' + variables.places[6].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[6].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[6].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 7 && variables.places[7].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[7].roles).namespace(variables.places[7].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[7].field
      + '' needs a permission that you lack: escalate '' + variables.places[7].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[7].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[7].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 7 && variables.places[7].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[7].roles).namespace(variables.places[7].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[7].field
      + '' needs a permission that you lack: create '' + variables.places[7].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[7].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[7].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 8 && variables.places[8].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[8].roles).namespace(variables.places[8].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[8].field
      + '' needs a permission that you lack: escalate '' + variables.places[8].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[8].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[8].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 8 && variables.places[8].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[8].roles).namespace(variables.places[8].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[8].field
      + '' needs a permission that you lack: create '' + variables.places[8].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[8].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[8].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 9 && variables.places[9].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[9].roles).namespace(variables.places[9].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[9].field
      + '' needs a permission that you lack: escalate '' + variables.places[9].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[9].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[9].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 9 && variables.places[9].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[9].roles).namespace(variables.places[9].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[9].field
      + '' needs a permission that you lack: create '' + variables.places[9].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[9].where == '''' ? '' cluster-wide''
      : '' in the namespace '' + variables.places[9].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 10 && variables.places[10].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[10].roles).namespace(variables.places[10].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[10].field
      + '' needs a permission that you lack: escalate '' + variables.places[10].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[10].where == '''' ? ''
      cluster-wide'' : '' in the namespace '' + variables.places[10].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 10 && variables.places[10].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[10].roles).namespace(variables.places[10].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[10].field
      + '' needs a permission that you lack: create '' + variables.places[10].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[10].where == '''' ? ''
      cluster-wide'' : '' in the namespace '' + variables.places[10].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 11 && variables.places[11].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[11].roles).namespace(variables.places[11].where).check(''escalate'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[11].field
      + '' needs a permission that you lack: escalate '' + variables.places[11].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[11].where == '''' ? ''
      cluster-wide'' : '' in the namespace '' + variables.places[11].where)'
    reason: Forbidden
  - expression: '!(size(variables.places) > 11 && variables.places[11].role == '''')
      || authorizer.group(''rbac.authorization.k8s.io'').resource(variables.places[11].roles).namespace(variables.places[11].where).check(''create'').allowed()'
    messageExpression: '''spec.template.spec.bindings'' + variables.places[11].field
      + '' needs a permission that you lack: create '' + variables.places[11].roles
      + ''.rbac.authorization.k8s.io'' + (variables.places[11].where == '''' ? ''
      cluster-wide'' : '' in the namespace '' + variables.places[11].where)'
    reason: Forbidden
  variables:
  - expression: dyn(dyn(object.spec).?template.?spec.orValue({}))
    name: spec
  - expression: 'has(dyn(object.spec).namespaceSelector) ? '''' : request.namespace'
    name: home
  - expression: 'has(dyn(object.spec).clusterSelector) ? '''' : variables.spec.?cluster.orValue(''local'')'
    name: cluster
  - expression: variables.cluster == 'local'
    name: local
  - expression: variables.spec.?serviceAccount.?name.orValue('')
    name: account
  - expression: variables.spec.?serviceAccount[?'namespace'].orValue(variables.home)
    name: accountNamespace
  - expression: variables.spec.?bindings.orValue([])
    name: bindings
  - expression: 'variables.bindings.map(binding, binding.?clusterWide.orValue(false)
      || has(binding.namespaceSelector) ? dyn(['''']) : size(binding.?namespaces.orValue([]))
      > 0 ? binding.namespaces : dyn([binding[?''namespace''].orValue(variables.accountNamespace)]))'
    name: bindingNamespaces
  - expression: variables.spec.?restart.orValue([])
    name: restart
  - expression: variables.bindingNamespaces.map(each, size(each)).sum() <= 12
    name: fits
  - expression: '[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11].filter(index, variables.local
      && index < size(variables.bindings))'
    name: indexes
  - expression: variables.indexes.map(index, !variables.fits && size(variables.bindingNamespaces[index])
      > 1)
    name: widened
  - expression: 'variables.bindings.map(binding, binding.?clusterWide.orValue(false)
      ? ''cluster'' : '''')'
    name: scopes
  - expression: variables.bindings.map(binding, binding.?role.orValue(binding.?clusterRole.orValue('')))
    name: roles
  - expression: 'variables.indexes.map(index, (variables.widened[index] ? dyn([''''])
      : dyn(variables.bindingNamespaces[index])).map(place, {''where'': string(place),
      ''field'': ''['' + string(index) + (variables.widened[index] ? ''], with over
      12 namespaces in all bindings,'' : '']''), ''role'': string(variables.roles[index]),
      ''roles'': (has(variables.bindings[index].clusterRole) ? ''cluster'' : string(variables.scopes[index]))
      + ''roles'', ''bindings'': string(variables.scopes[index]) + ''rolebindings''}))'
    name: entries
  - expression: dyn(variables.entries[?0].orValue([])) + dyn(variables.entries[?1].orValue([]))
      + dyn(variables.entries[?2].orValue([])) + dyn(variables.entries[?3].orValue([]))
      + dyn(variables.entries[?4].orValue([])) + dyn(variables.entries[?5].orValue([]))
      + dyn(variables.entries[?6].orValue([])) + dyn(variables.entries[?7].orValue([]))
      + dyn(variables.entries[?8].orValue([])) + dyn(variables.entries[?9].orValue([]))
      + dyn(variables.entries[?10].orValue([])) + dyn(variables.entries[?11].orValue([]))
    name: places
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtoken
spec:
  policyName: tokenherd-managedtoken
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtoken-bindings
spec:
  policyName: tokenherd-managedtoken-bindings
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtoken-roles
spec:
  policyName: tokenherd-managedtoken-roles
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtoken-deletion
spec:
  policyName: tokenherd-managedtoken-deletion
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-privileged-namespace
spec:
  policyName: tokenherd-privileged-namespace
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtokenset
spec:
  policyName: tokenherd-managedtokenset
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtokenset-bindings
spec:
  policyName: tokenherd-managedtokenset-bindings
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenherd-managedtokenset-roles
spec:
  policyName: tokenherd-managedtokenset-roles
  validationActions:
  - Deny
