-- release offers the head of a backlog that the caller has stopped waiting for.
local function release(name, missedTurn)
  local head = backlogHead(name)
  if head and offer(head) and missedTurn == '1' then
    redis.call('HINCRBY', taskKey(head.id), 'joblock_missed', 1)
  end
  return {}
end
