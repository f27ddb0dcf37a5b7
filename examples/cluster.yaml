# tokenherd's own token for the cluster edge. The label makes it take over from the bootstrap Secret.
apiVersion: tokenherd.io/v1alpha1
kind: ManagedToken
metadata:
  name: edge-access
  namespace: tokenherd
spec:
  cluster: edge
  serviceAccount:
    name: tokenherd-hub  # From `tokenherd crds --remote`, for an installation named hub.
    create: false
  token:
    lifetime: 720h  # An outage that is longer than a fifth of this can cost the token.
  secret:
    labels:
      tokenherd.io/cluster: edge
