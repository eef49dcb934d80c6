-- Argo CD's health check for a Pipeline. docs/install.md says where it goes.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "The operator has not seen this spec yet" }
end

local holds, message = {}, ""
for _, condition in ipairs(status.conditions or {}) do
  holds[condition.type] = condition.status == "True"
  if condition.type == "Ready" then
    message = condition.message
  end
end

local health = "Progressing"
if holds.Stalled then
  health = "Degraded"
elseif holds.Suspended then
  health = "Suspended"
elseif holds.Ready and not holds.Reconciling then
  health = "Healthy"
end
return { status = health, message = message }
