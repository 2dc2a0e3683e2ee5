-- What the other scripts share. Each is sent with this file before it, and is
-- one function, whose parameters are the arguments after the first.
-- docs/internals/asynq.md describes the keys. Times are microseconds by Redis's
-- clock, except in asynq's own sets, which count seconds.

local prefix = ARGV[1] -- "asynq:{queue}:"

local pendingKey = prefix .. 'pending'
local activeKey = prefix .. 'active'
local leaseKey = prefix .. 'lease'
local scheduledKey = prefix .. 'scheduled'
local archivedKey = prefix .. 'archived'

local backlogsKey = prefix .. 'joblock:backlogs'
local sequencesKey = prefix .. 'joblock:sequences'
local waitingKey = prefix .. 'joblock:waiting'
local readyKey = prefix .. 'joblock:ready'
local haltedKey = prefix .. 'joblock:halted'

local function taskKey(id) return prefix .. 't:' .. id end
local function backlogKey(name) return prefix .. 'joblock:backlog:' .. name end
local function collapseKey(name) return prefix .. 'joblock:collapse:' .. name end
local function sequenceKey(key) return prefix .. 'joblock:sequence:' .. key end

local SECOND = 1000000
local clock = redis.call('TIME')
local nowSeconds = tonumber(clock[1])
local now = nowSeconds * SECOND + tonumber(clock[2])

-- When waiting tasks fall due in asynq's scheduled set. A Server keeps putting
-- these times off, so they matter only to other asynq servers.
local HEAD_DUE_SECONDS = 10
local FOLLOWER_DUE_SECONDS = 600
local NEVER = 253402300799 -- the end of the year 9999

-- How long until the sweep looks at a backlog or a sequence again.
local BACKLOG_CHECK = 5 * SECOND
local SEQUENCE_CHECK = 2 * SECOND

-- How long a dequeued task keeps its place in a backlog while it asks for its key.
local ASKING_TIME = 2 * SECOND

-- One call deals with at most this many entries that an operator has deleted
-- or moved, so that it never blocks Redis for long.
local repairsLeft = 1000
local searchesLeft = 10 -- of the pending list

local function mayRepair()
  repairsLeft = repairsLeft - 1
  return repairsLeft >= 0
end

-- loadTask returns a task whose state is false if it does not exist.
local function loadTask(id)
  local fields = redis.call('HMGET', taskKey(id), 'state', 'joblock_attempt', 'joblock_backlog', 'joblock_limits',
    'joblock_ticket', 'joblock_timer', 'joblock_missed', 'joblock_sequence', 'joblock_ran')
  return {
    id = id,
    state = fields[1],
    attempt = fields[2] and tonumber(fields[2]),
    backlog = fields[3],
    limits = fields[4],
    ticket = fields[5] and tonumber(fields[5]),
    timer = fields[6] and tonumber(fields[6]),
    missed = fields[7] and tonumber(fields[7]),
    sequence = fields[8],
    ran = fields[9],
  }
end

-- isInAttempt is what makes a repeated or late call harmless.
local function isInAttempt(task, attempt)
  return task.state == 'active' and task.attempt == tonumber(attempt)
end

local function isInBacklog(task)
  return task.backlog and redis.call('ZSCORE', backlogKey(task.backlog), task.id) ~= false
end

local function waitsIn(task, backlog)
  local asking = task.state == 'active' and task.attempt and now - task.attempt < ASKING_TIME
  return task.backlog == backlog and (task.state == 'scheduled' or task.state == 'pending' or asking)
end

local function isUnfinishedIn(task, sequence)
  return task.sequence == sequence and task.state ~= 'completed'
end

local function schedule(id, dueSeconds)
  redis.call('ZADD', scheduledKey, dueSeconds, id)
  redis.call('HSET', taskKey(id), 'state', 'scheduled')
end

local function makeDueSoon(task)
  if task.state == 'scheduled' then
    redis.call('ZADD', scheduledKey, 'XX', 'LT', nowSeconds + HEAD_DUE_SECONDS, task.id)
  end
end

-- offer lets any Server dequeue a scheduled task, and reports whether it was one.
local function offer(task)
  if task.state ~= 'scheduled' then
    return false
  end
  makeDueSoon(task)
  redis.call('ZADD', readyKey, 'LT', now, task.id)
  return true
end

local function stopCounting(id)
  redis.call('ZREM', waitingKey, id)
  redis.call('ZREM', readyKey, id)
end

-- headOf returns the first task of a backlog or sequence that still belongs to
-- it, or nil if none does, and drops those before it. If it runs out of
-- repairs, the task that it returns has the state 'unknown'.
local function headOf(listKey, belongs, name)
  while true do
    local id = redis.call('ZRANGE', listKey, 0, 0)[1]
    if not id then
      return nil
    end
    local task = loadTask(id)
    if belongs(task, name) then
      return task
    end
    if not mayRepair() then
      return { id = id, state = 'unknown' }
    end
    redis.call('ZREM', listKey, id)
    local waitsElsewhere = task.state == 'scheduled' and (task.backlog or task.sequence)
    if not waitsElsewhere then
      stopCounting(id)
    end
    if task.state == 'archived' then -- if it is run again, it begins to wait anew
      redis.call('HDEL', taskKey(id), 'joblock_ticket', 'joblock_timer')
    end
  end
end

-- takeBackFromQueue is for a head that an operator or another kind of server has
-- sent to the back of the queue, where it would hold up its whole backlog.
local function takeBackFromQueue(head)
  local SEARCH_DEPTH = 2000
  searchesLeft = searchesLeft - 1
  if searchesLeft >= 0 and redis.call('LPOS', pendingKey, head.id, 'MAXLEN', SEARCH_DEPTH) then
    redis.call('LREM', pendingKey, 1, head.id)
    schedule(head.id, nowSeconds + HEAD_DUE_SECONDS)
    head.state = 'scheduled'
    offer(head)
  end
end

-- backlogHead also removes every trace of a backlog that is empty.
local function backlogHead(name)
  local head = headOf(backlogKey(name), waitsIn, name)
  if not head then
    redis.call('ZREM', backlogsKey, name)
    redis.call('DEL', collapseKey(name))
  elseif head.state == 'pending' then
    takeBackFromQueue(head)
  else
    makeDueSoon(head)
  end
  return head
end

-- leaveBacklog returns the backlog's new head, if it has one.
local function leaveBacklog(task)
  redis.call('ZREM', backlogKey(task.backlog), task.id)
  stopCounting(task.id)
  return backlogHead(task.backlog)
end

-- abandonBacklog is for a task that leaves without having had the key, so that
-- no server need be waiting for it. It reports whether it has offered the next.
local function abandonBacklog(task)
  local head = isInBacklog(task) and leaveBacklog(task)
  return head and offer(head)
end

-- joinBacklog puts a task that is in a slot in its place, by its first dequeue.
local function joinBacklog(task, name)
  if task.backlog ~= name then
    abandonBacklog(task)
  end
  local ticket = task.ticket or task.attempt
  redis.call('HSET', taskKey(task.id), 'joblock_backlog', name, 'joblock_ticket', ticket)
  redis.call('ZADD', backlogKey(name), ticket, task.id)
  redis.call('ZADD', waitingKey, ticket, task.id)
  redis.call('ZADD', backlogsKey, 'NX', now + BACKLOG_CHECK, name)
end

-- advanceSequence returns the head of a sequence, if it has one, and whether it
-- has offered it. A head that is scheduled, and in no backlog, was a follower.
local function advanceSequence(key)
  local head = headOf(sequenceKey(key), isUnfinishedIn, key)
  if not head then
    redis.call('ZREM', sequencesKey, key)
    redis.call('SREM', haltedKey, key)
    return nil, false
  end
  if head.state == 'archived' then -- asynq deletes the oldest of an archive, which would let the key go on
    redis.call('ZADD', archivedKey, NEVER, head.id)
  end
  if head.backlog or head.state == 'unknown' then
    return head, false
  end
  redis.call('ZREM', waitingKey, head.id)
  return head, offer(head)
end

local function flag(condition)
  return condition and 1 or 0
end

-- readReceipt returns the number, attempt and ID of the last task that was
-- handed out to one server. The number is 0 if there is none.
local function readReceipt(receiptKey)
  local number, attempt, id = string.match(redis.call('GET', receiptKey) or '0 0 ', '^(%d+) (%d+) (.*)$')
  return tonumber(number), attempt, id
end
