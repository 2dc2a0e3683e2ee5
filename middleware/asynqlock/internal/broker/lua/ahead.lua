-- ahead replies whether a task with an earlier ticket waits in the backlog.
local function ahead(name, ticket)
  local head = backlogHead(name)
  return { flag(head and (head.ticket or 0) < tonumber(ticket)) }
end
