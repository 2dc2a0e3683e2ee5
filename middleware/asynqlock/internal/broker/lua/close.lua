-- close ends a server's use of the queue, and puts back a task that was handed
-- out to it and never arrived.
local function close(receiptKey, received)
  local lastNumber, lastAttempt, id = readReceipt(receiptKey)
  if lastNumber > tonumber(received) and isInAttempt(loadTask(id), lastAttempt) then
    redis.call('LREM', activeKey, 0, id)
    redis.call('ZREM', leaseKey, id)
    redis.call('RPUSH', pendingKey, id)
    redis.call('HSET', taskKey(id), 'state', 'pending')
  end
  redis.call('DEL', receiptKey)
  return {}
end
