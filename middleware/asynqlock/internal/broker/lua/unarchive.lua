-- unarchive moves a task to the back of the queue if it is still in the archive,
-- with the message that the caller has read.
local function unarchive(id, message)
  if redis.call('HGET', taskKey(id), 'msg') == message and redis.call('ZREM', archivedKey, id) == 1 then
    redis.call('LPUSH', pendingKey, id)
    redis.call('HSET', taskKey(id), 'state', 'pending')
  end
  return {}
end
