-- Deletes, from one page of the hash, what dead processes left behind.
-- Returns the next cursor, and how many fields other than marks were seen and deleted.

local now = redis.call('TIME')[1] * 1000
if redis.call('HGET', KEYS[1], 'format') ~= '1' then
  return { '0', 0, 0 }
end

-- overflowExpiry returns that of the list which a waiter is in, or 0 if that has been dropped.
local function overflowExpiry(field, value)
  local list = redis.call('HGET', KEYS[1], 'q:' .. string.match(field, '^w:(.*) '))
  local born, expiry = string.match(list or '0 0', '(%d+) (%d+)')
  return tonumber(string.match(value, '^%d+')) >= tonumber(born) and tonumber(expiry) or 0
end

local page = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 200)
local fields, seen, deleted = page[2], 0, 0
for i = 1, #fields, 2 do
  local kind, last = string.sub(fields[i], 1, 2), nil
  if kind == 'k:' then
    last = 0
    for expiry in string.gmatch(fields[i + 1], ' (%d+) %d+ %a\n') do
      last = math.max(last, tonumber(expiry))
    end
  elseif kind == 's:' then -- it turns away requests that arrive late
    last = tonumber(string.match(fields[i + 1], '^%d+')) + 60000
  elseif kind == 'x:' or kind == 'l:' then
    last = tonumber(string.match(fields[i + 1], '^%d+'))
  elseif kind == 'q:' then
    last = tonumber(string.match(fields[i + 1], '^%d+ (%d+)'))
  elseif kind == 'w:' then
    last = overflowExpiry(fields[i], fields[i + 1])
  end
  if kind ~= 'm:' then
    seen = seen + 1
  end
  if last and last < now then
    deleted = deleted + redis.call('HDEL', KEYS[1], fields[i])
  end
end
return { page[1], seen, deleted }
