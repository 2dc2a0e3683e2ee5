-- Deletes, from one page of the hash KEYS[1], the job records that have run out, and from
-- KEYS[2] those of their marks that are older than ARGV[2] milliseconds.
-- Returns the next cursor, and how many records were seen and deleted.

local now = redis.call('TIME')[1] * 1000
local page = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 200)
local fields, deleted = page[2], 0
for i = 1, #fields, 2 do
  if tonumber(string.match(fields[i + 1], '^%d+ (%d+)') or 0) < now then
    deleted = deleted + redis.call('HDEL', KEYS[1], fields[i])
    local mark = redis.call('HGET', KEYS[2], 'm:' .. fields[i])
    if mark and tonumber(mark) / 1000 < now - ARGV[2] then
      redis.call('HDEL', KEYS[2], 'm:' .. fields[i])
    end
  end
end
return { page[1], #fields / 2, deleted }
