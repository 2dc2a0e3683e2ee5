-- After epoch.lua: the operations on keys that nobody else wants, which are
-- most, done without taking a line apart. The rest are left for lines.lua.
--
-- A key's line is one field, with a row for each claim:
--
--   session.claim fence limit expiry since state
--
-- The state is w (waiting), h (holding) or r (holding, and revoked).
--
-- Operations that have their key to themselves come first, with only their
-- claim and a space for what to do: exclusive claims that queue, those that do not, and
-- releases. The reply says nothing of those that are done here, but for the
-- fence that they share: fences need only rise within a key.

local queues, tries, releases = ARGV[9] + 0, ARGV[10] + 0, ARGV[11] + 0
local left, now_text = {}, format('%.0f', now)
local old_fence, row_end = fence, nil
if tries > 0 then
  fence = math.max(fence + 1, micros)
  row_end = format('%.0f 1 %s %s h\n', fence, expiry, now_text)
end
local reply = { epoch, fence, paused and pause - now or 0, replicas, silent and 1 or 0, fence }

local size = #sets
for n = 1, tries do
  if stored[META + n] or paused then
    left[#left + 1] = n
  else
    sets[size + 1], sets[size + 2], size = ARGV[HEADER + n], ARGV[HEADER + count + n] .. row_end, size + 2
  end
end
size = #deletes
for n = tries + 1, releases do
  local text = stored[META + n]
  if text and not paused and find(text, '\n', 1, true) == #text and find(text, ARGV[HEADER + count + n], 1, true) == 1 then
    deletes[size + 1], size = ARGV[HEADER + n], size + 1
  else
    left[#left + 1] = n
  end
end
for n = releases + 1, count do
  left[#left + 1] = n
end

local function commit()
  if fence ~= old_fence then
    set('fence', format('%.0f', fence))
  end
  redis.call('HSET', hash, unpack(sets))
  if #deletes > 0 then
    redis.call('HDEL', hash, unpack(deletes))
  end
  reply[2] = fence
end

if #left == 0 then
  commit()
  return reply
end

