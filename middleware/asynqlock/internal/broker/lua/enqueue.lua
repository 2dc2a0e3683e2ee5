-- enqueue runs asynq's script for a new task, and makes the task a follower if
-- its sequence has a head. The reply is asynq's code, and whether it is a follower.
-- receiptKey keeps a repeat of this call from adding the task again.
local function enqueue(receiptKey, key, id, uniqueKey, ...)
  local RECEIPT_SECONDS = 60 -- longer than go-redis goes on repeating a call
  local ENQUEUED, ID_IN_USE = 1, 0

  local receipt = redis.call('GET', receiptKey)
  if receipt then
    return { ENQUEUED, tonumber(receipt) }
  end
  local head = advanceSequence(key)
  local code = asynq(KEYS, { ... })
  if code == ID_IN_USE and uniqueKey ~= '' then -- asynq has just taken it, and would leave it behind
    redis.call('DEL', uniqueKey)
  end
  if code ~= ENQUEUED then
    return { code, 0 }
  end

  local lastPlace = redis.call('ZRANGE', sequenceKey(key), -1, -1, 'WITHSCORES')[2]
  local place = math.max(now, tonumber(lastPlace or 0) + 1)
  redis.call('ZADD', sequenceKey(key), place, id)
  redis.call('ZADD', sequencesKey, 'NX', now + SEQUENCE_CHECK, key)
  redis.call('HSET', taskKey(id), 'joblock_sequence', key)
  if head then
    redis.call('LREM', pendingKey, 1, id)
    redis.call('HDEL', taskKey(id), 'pending_since')
    schedule(id, NEVER)
    redis.call('ZADD', waitingKey, place, id)
  end
  redis.call('SET', receiptKey, flag(head), 'EX', RECEIPT_SECONDS)
  return { ENQUEUED, flag(head) }
end
