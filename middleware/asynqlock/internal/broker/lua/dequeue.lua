-- dequeue stands in for asynq's own script. It chooses a task, puts it at the
-- front of the pending list, and lets asynq's script take it from there.
--
-- The caller counts the tasks that it has received, and receiptKey remembers
-- the last one that was handed out. If that one never arrived, because a reply
-- was lost or a call came late, it is handed out again.
--
-- turnBacklog is empty, or names a backlog whose key the caller has been
-- granted, with turnLimits.
local function dequeue(receiptKey, received, firstSource, turnBacklog, turnLimits, leaseExpiry, ...)
  local RECEIPT_SECONDS = 300 -- by then asynq has recovered the task
  local turnIsOver = false -- the backlog has nothing more for this caller

  local function moveToFront(id)
    redis.call('ZREM', scheduledKey, id)
    redis.call('RPUSH', pendingKey, id)
  end

  -- isFollower reports whether a task must wait for earlier ones of its sequence.
  local function isFollower(task)
    if not task.sequence or not redis.call('ZSCORE', sequenceKey(task.sequence), task.id) then
      return false
    end
    local head = headOf(sequenceKey(task.sequence), isUnfinishedIn, task.sequence)
    return head ~= nil and head.id ~= task.id
  end

  local function fromTurn()
    if turnBacklog == '' then
      return nil
    end
    local head = backlogHead(turnBacklog)
    if head and head.state == 'scheduled' and head.limits == turnLimits then
      moveToFront(head.id)
      turnIsOver = leaveBacklog(head) == nil
      return head
    end
    -- The head is on its way to a slot already, or needs another kind of lease.
    turnIsOver = true
    if head then
      offer(head)
    end
    return nil
  end

  local function fromReady()
    repeat
      local id = redis.call('ZRANGEBYSCORE', readyKey, '-inf', now, 'LIMIT', 0, 1)[1]
      if not id then
        return nil
      end
      redis.call('ZREM', readyKey, id)
      local task = loadTask(id)
      if task.state == 'scheduled' and (task.backlog or task.sequence) and not isFollower(task) then
        moveToFront(id)
        return task
      end
    until not mayRepair()
    return nil
  end

  local function fromPending()
    repeat
      local id = redis.call('LINDEX', pendingKey, -1)
      if not id then
        return nil
      end
      local task = loadTask(id)
      if not isFollower(task) then
        return task
      end
      -- An operator has told it to run out of turn.
      redis.call('RPOP', pendingKey)
      schedule(id, NEVER)
    until not mayRepair()
    return nil
  end

  -- Format 1 put a line before the result of a task that waited.
  local function removeFormat1Prefix(id)
    local line = 'joblock: waiting for a key\n'
    local result = redis.call('HGET', taskKey(id), 'result')
    if result and string.sub(result, 1, #line) == line then
      redis.call('HSET', taskKey(id), 'result', string.sub(result, #line + 1))
    end
  end

  local function noTask()
    return { flag(turnIsOver), flag(repairsLeft < 0) }
  end

  local function isDrained()
    return redis.call('EXISTS', pendingKey) == 0 and redis.call('ZCOUNT', readyKey, '-inf', now) == 0
  end

  local function deliver(task, message, number, nextSource, resumed)
    local backlog = not resumed and isInBacklog(task) and task.backlog or ''
    return {
      flag(turnIsOver), 0,
      number, nextSource, task.id, message, task.attempt, flag(resumed),
      backlog, task.ticket or 0, task.timer and now - task.timer or 0, task.missed or 0,
      flag(task.ran), redis.call('EXISTS', backlogsKey), flag(isDrained()),
    }
  end

  local lastNumber, lastAttempt, lastID = readReceipt(receiptKey)
  if lastNumber > tonumber(received) then
    local task = loadTask(lastID)
    if isInAttempt(task, lastAttempt) then
      redis.call('ZADD', leaseKey, 'GT', leaseExpiry, task.id)
      local resumed = task.backlog == turnBacklog and task.limits == turnLimits and not isInBacklog(task)
      return deliver(task, redis.call('HGET', taskKey(task.id), 'msg'), lastNumber, tonumber(firstSource), resumed)
    end
  end
  if redis.call('EXISTS', prefix .. 'paused') == 1 then
    return noTask()
  end

  -- The sources take turns, so that none can starve another.
  local sources = { fromTurn, fromReady, fromPending }
  for offset = 0, #sources - 1 do
    local index = (tonumber(firstSource) + offset) % #sources
    local source = sources[index + 1]
    local task = source()
    local message = task and asynq(KEYS, { leaseExpiry, ... })
    if message then
      local number = math.max(lastNumber, tonumber(received)) + 1
      task.attempt = now
      redis.call('HSET', taskKey(task.id), 'joblock_attempt', now)
      redis.call('SET', receiptKey, string.format('%.0f %.0f ', number, now) .. task.id, 'EX', RECEIPT_SECONDS)
      removeFormat1Prefix(task.id)
      return deliver(task, message, number, index + 1, source == fromTurn)
    end
  end
  return noTask()
end
