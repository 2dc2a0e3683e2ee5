-- forward runs the script with which asynq moves due tasks to the back of the
-- queue, but first puts off those that wait in a backlog. asynq calls again for
-- as long as the reply is not 0.
local function forward(serverSeconds, ...)
  local ASYNQ_BATCH = 100
  local putOff = 0
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', scheduledKey, '-inf', serverSeconds, 'LIMIT', 0, ASYNQ_BATCH)) do
    local backlog = redis.call('HGET', taskKey(id), 'joblock_backlog')
    local rank = backlog and redis.call('ZRANK', backlogKey(backlog), id)
    if rank then
      local delay = rank == 0 and HEAD_DUE_SECONDS or FOLLOWER_DUE_SECONDS
      redis.call('ZADD', scheduledKey, tonumber(serverSeconds) + delay, id)
      putOff = putOff + 1
    end
  end
  if putOff > 0 then
    return putOff
  end
  return asynq(KEYS, { serverSeconds, ... })
end
