# In a real hub, the add-on's agent writes this status. To try it by hand, apply this file twice:
#   kubectl apply -f addon.yaml
#   kubectl apply -f addon.yaml --server-side --subresource=status
# In v1alpha1, the status has `kubeClientDriver: token` and a registration with
# `signerName: kubernetes.io/kube-apiserver-client` instead.
apiVersion: addon.open-cluster-management.io/v1beta1
kind: ManagedClusterAddOn
metadata:
  name: metrics
spec: {}
status:
  registrations:
    - type: kubeClient
      kubeClient:
        driver: token
