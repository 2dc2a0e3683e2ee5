-- attend tells the sweep that the caller waits for the keys of these backlogs,
-- and replies with those that are empty.
local function attend(...)
  local empty = {}
  for _, name in ipairs({ ... }) do
    if backlogHead(name) then
      redis.call('ZADD', backlogsKey, now + BACKLOG_CHECK, name)
    else
      table.insert(empty, name)
    end
  end
  return empty
end
