-- leave takes a task that has got its key out of its backlog, and replies
-- whether others still wait there.
local function leave(id, attempt, name)
  local task = loadTask(id)
  if isInAttempt(task, attempt) and task.backlog == name then
    return { flag(leaveBacklog(task)) }
  end
  return { flag(backlogHead(name)) }
end
