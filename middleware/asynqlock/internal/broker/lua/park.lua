-- park moves a task from its slot to a backlog, and replies whether it is the
-- head. returnIn is empty, or how long until it is offered even without its key.
local function park(id, attempt, name, limits, returnIn, startTimer)
  local task = loadTask(id)
  if isInAttempt(task, attempt) then
    joinBacklog(task, name)
    redis.call('LREM', activeKey, 0, id)
    redis.call('ZREM', leaseKey, id)
    schedule(id, nowSeconds + FOLLOWER_DUE_SECONDS)
    redis.call('HSET', taskKey(id), 'joblock_limits', limits)
    redis.call('HDEL', taskKey(id), 'joblock_attempt')
    if startTimer == '1' then
      redis.call('HSETNX', taskKey(id), 'joblock_timer', now)
    end
    if returnIn == '' then
      redis.call('ZREM', readyKey, id)
    else
      redis.call('ZADD', readyKey, now + tonumber(returnIn), id)
    end
  end
  local head = backlogHead(name)
  return { flag(head and head.id == id) }
end
