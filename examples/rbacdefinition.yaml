apiVersion: v1
kind: Namespace
metadata:
  name: web
  labels:
    team: web
---
apiVersion: rbacmanager.reactiveops.io/v1beta1
kind: RBACDefinition
metadata:
  name: web
rbacBindings:
  - name: developers
    subjects:
      - {kind: Group, name: web-developers}
    clusterRoleBindings:
      - clusterRole: view
    roleBindings:
      - clusterRole: edit
        namespaceSelector:
          matchLabels: {team: web}
  - name: ci
    subjects:
      - kind: ServiceAccount
        name: ci
        namespace: web
        imagePullSecrets: [registry]
        automountServiceAccountToken: false
    roleBindings:
      - {clusterRole: edit, namespace: web}
