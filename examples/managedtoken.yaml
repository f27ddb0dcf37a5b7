apiVersion: tokenherd.io/v1alpha1
kind: ManagedToken
metadata:
  name: deployer
spec:
  rules:
    - apiGroups: [apps]
      resources: [deployments]
      verbs: [get, list, patch]
  bindings:
    - clusterRole: view
