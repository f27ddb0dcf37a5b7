# Teaches Argo CD the health of a ManagedToken, so that a later sync wave waits for the token.
#   kubectl patch configmap argocd-cm -n argocd --patch-file examples/argocd-health.yaml
data:
  resource.customizations.health.tokenherd.io_ManagedToken: |
    -- The same sync may be about to make an account or a namespace.
    local when_not_ready = {
      ServiceAccountNotFound = "Progressing",
      NamespaceNotFound = "Progressing",
      Disabled = "Suspended",
      Expired = "Suspended",
    }
    if obj.status ~= nil and obj.status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(obj.status.conditions or {}) do
        if condition.type == "Ready" and condition.status == "True" then
          return {status = "Healthy", message = condition.message}
        elseif condition.type == "Ready" and condition.status == "False" then
          return {status = when_not_ready[condition.reason] or "Degraded", message = condition.message}
        end
      end
    end
    return {status = "Progressing", message = "Waiting for tokenherd"}
