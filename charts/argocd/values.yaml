# Values for Argo CD's own chart. Without it, put the entry below `cm` into the ConfigMap argocd-cm.
configs:
  cm:
    resource.customizations: |
      klamm.dev/*:
        health.lua: |
          local status = obj.status or {}
          if status.observedGeneration ~= obj.metadata.generation then
            return {status = "Progressing", message = "the operator has yet to see this generation"}
          end
          local health = {status = "Progressing"}
          for _, condition in ipairs(status.conditions or {}) do
            if condition.type == "Ready" then
              health.message = condition.message
            end
            if condition.status == "True" then
              if condition.type == "Ready" then
                health.status = "Healthy"
              elseif condition.type == "Stalled" then
                health.status = "Degraded"
              elseif condition.reason == "Paused" then
                health.status = "Suspended"
              end
            end
          end
          return health
