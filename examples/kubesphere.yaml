apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: viewer
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dashboard
  annotations:
    iam.kubesphere.io/role: viewer
