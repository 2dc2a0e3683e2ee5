-- Swaps job records, each "version keepUntil data" in the hash KEYS[1]. The arguments
-- are a key and a record for each, or an empty record to read only.
-- Returns what is then stored under each key, or an empty string.

local replies = {}
for i = 1, #ARGV, 2 do
  local key, new = ARGV[i], ARGV[i + 1]
  local stored = redis.call('HGET', KEYS[1], key)
  if new ~= '' and (not stored or tonumber(string.match(stored, '^%d+') or 0) + 1 == tonumber(string.match(new, '^%d+'))) then
    redis.call('HSET', KEYS[1], key, new)
    stored = new
  end
  replies[#replies + 1] = stored or ''
end
return replies
