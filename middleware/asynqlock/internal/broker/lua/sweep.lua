-- sweep checks some of the backlogs and sequences whose time has come. It offers
-- the heads of backlogs that no server attends, and catches up with what
-- operators and other asynq servers have done. The reply ends with the key and
-- the task of each sequence that is newly halted.
local function sweep()
  local BATCH = 100
  local function due(indexKey)
    return redis.call('ZRANGEBYSCORE', indexKey, '-inf', now, 'LIMIT', 0, BATCH)
  end
  local halts = {}

  local backlogs = due(backlogsKey)
  for _, name in ipairs(backlogs) do
    if searchesLeft <= 0 then -- the rest stay due
      break
    end
    local head = backlogHead(name)
    if head and head.state ~= 'unknown' then
      offer(head)
      redis.call('ZADD', backlogsKey, now + BACKLOG_CHECK, name)
    end
  end

  local sequences = due(sequencesKey)
  for _, key in ipairs(sequences) do
    local head = advanceSequence(key)
    if head and head.state == 'archived' then
      if redis.call('SADD', haltedKey, key) == 1 then
        table.insert(halts, key)
        table.insert(halts, head.id)
      end
    else
      redis.call('SREM', haltedKey, key)
    end
    if head and head.state ~= 'unknown' then
      redis.call('ZADD', sequencesKey, now + SEQUENCE_CHECK, key)
    end
  end

  local more = #backlogs == BATCH or #sequences == BATCH or repairsLeft < 0 or searchesLeft <= 0
  -- Tasks that an operator has deleted are counted until they are dropped.
  local waiting = math.min(redis.call('ZCARD', waitingKey), redis.call('ZCARD', scheduledKey))
  local age = 0
  if waiting > 0 then
    age = now - tonumber(redis.call('ZRANGE', waitingKey, 0, 0, 'WITHSCORES')[2])
  end
  return { flag(more), waiting, age, redis.call('SCARD', haltedKey), unpack(halts) }
end
