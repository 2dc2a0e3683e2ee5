-- collapse replies whether another task of this type waits in the backlog. If
-- none does, one that is sure to run joins in the same step, so that later ones will find it.
local function collapse(id, attempt, name, taskType, sureToRun)
  local otherID = redis.call('HGET', collapseKey(name), taskType)
  if otherID and otherID ~= id then
    local other = loadTask(otherID)
    if waitsIn(other, name) and isInBacklog(other) then
      return { 1 }
    end
  end
  local task = loadTask(id)
  if sureToRun == '1' and isInAttempt(task, attempt) then
    joinBacklog(task, name)
    redis.call('HSET', collapseKey(name), taskType, id)
  end
  return { 0 }
end
