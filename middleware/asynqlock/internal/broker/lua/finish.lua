-- finish runs the script with which asynq ends an attempt (done, completed,
-- retry, archive or requeue), and lets the tasks behind it go on. attempt is 0
-- if it is not the caller's own. The reply says whether a task has been offered.
local function finish(attempt, id, ...)
  local task = loadTask(id)
  if attempt ~= '0' and not isInAttempt(task, attempt) then
    return { 0 }
  end
  local reply = asynq(KEYS, { id, ... })
  if type(reply) == 'table' and reply.err then
    return reply
  end

  local offered = abandonBacklog(task)
  local state = redis.call('HGET', taskKey(id), 'state')
  if state then
    redis.call('HDEL', taskKey(id), 'joblock_attempt', 'joblock_backlog', 'joblock_limits', 'joblock_missed')
    redis.call('HSET', taskKey(id), 'joblock_ran', 1)
  end
  if state and state ~= 'pending' then -- only a task that was interrupted keeps its place
    redis.call('HDEL', taskKey(id), 'joblock_ticket', 'joblock_timer')
  end

  if task.sequence then
    local head, offeredNext = advanceSequence(task.sequence)
    offered = offered or offeredNext
    if head and head.state == 'archived' then -- the next sweep reports it
      redis.call('ZADD', sequencesKey, 0, task.sequence)
    end
  end
  return { flag(offered) }
end
