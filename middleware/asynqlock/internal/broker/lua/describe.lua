-- describe writes nothing. For each of the named backlogs or sequences it
-- replies how many tasks wait, since when, and the ID of a task that has halted it.
local function describe(kind, ...)
  local listKeyOf, belongs = backlogKey, waitsIn
  if kind == 'sequences' then
    listKeyOf, belongs = sequenceKey, isUnfinishedIn
  end

  local reply = {}
  for _, name in ipairs({ ... }) do
    local listKey = listKeyOf(name)
    local size = redis.call('ZCARD', listKey)
    local first = 0 -- the rank of the first task that waits
    local haltedBy = ''
    while first < size do
      local task = loadTask(redis.call('ZRANGE', listKey, first, first)[1])
      local isHead = belongs(task, name)
      if isHead and kind == 'sequences' then -- the head of a sequence has its turn
        first = first + 1
        haltedBy = task.state == 'archived' and task.id or ''
      end
      if isHead or not mayRepair() then
        break
      end
      first = first + 1
    end
    table.insert(reply, size - first)
    table.insert(reply, tonumber(redis.call('ZRANGE', listKey, first, first, 'WITHSCORES')[2] or 0))
    table.insert(reply, haltedBy)
  end
  return reply
end
