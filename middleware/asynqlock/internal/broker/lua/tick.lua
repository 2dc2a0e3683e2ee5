-- tick runs asynq's script for a scheduler entry's task, unless that tick or a later one
-- has been enqueued. The reply is asynq's code, and when the entry's latest task was.
local function tick(entry, at, keepSeconds, uniqueKey, id, ...)
  local ENQUEUED, ID_IN_USE, DUPLICATE = 1, 0, -1
  local key = prefix .. 'joblock:tick:' .. entry

  local latest, enqueuedAt = string.match(redis.call('GET', key) or '0 0', '(%d+) (%d+)')
  if tonumber(latest) >= tonumber(at) then
    return { ENQUEUED, tonumber(enqueuedAt) }
  end
  local code = asynq(KEYS, { ... })
  if code == ID_IN_USE and uniqueKey ~= '' then -- asynq has just taken it, and would leave it behind
    redis.call('DEL', uniqueKey)
  end
  -- The ID has the tick in it. So a task with that ID is this one, from a release that kept no record.
  if code == DUPLICATE and redis.call('EXISTS', taskKey(id)) == 0 then
    return { code, 0 }
  end
  redis.call('SET', key, at .. ' ' .. string.format('%.0f', now), 'EX', keepSeconds)
  return { ENQUEUED, now }
end
