-- The start of every batch: is this still the data that earlier leases were
-- granted on? If not, a new epoch begins, with a pause in which nothing is
-- granted and running holders take their leases up again.
--
-- Times are milliseconds and fences microseconds, by the server's clock. They
-- are written with string.format, as tostring would round them.

local hash = KEYS[1]
local session, label, channel = ARGV[1], ARGV[2], ARGV[3]
local ttl, least_pause = tonumber(ARGV[4]), tonumber(ARGV[5])
local known_epoch, known_fence = tonumber(ARGV[6]), tonumber(ARGV[7])
local sequence = ARGV[8]

local clock = redis.call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

local function int(n)
  return string.format('%.0f', n)
end

-- Nothing is written until the end, so a refusal leaves no half of a batch.
local sets, deletes = {}, {}
local function set(field, value)
  if value then
    sets[#sets + 1] = field
    sets[#sets + 1] = value
  else
    deletes[#deletes + 1] = field
  end
end

local function info(section)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end

local meta = redis.call('HMGET', hash, 'format', 'epoch', 'pause', 'fence', 'longest', 'replid', 'server', 'silent', 's:' .. session)
if meta[1] and meta[1] ~= '1' then
  return redis.error_reply('FORMAT the locks are stored in format ' .. meta[1] .. ', and this release reads format 1')
end
local epoch, pause, fence = tonumber(meta[2]), tonumber(meta[3]) or 0, tonumber(meta[4]) or 0
local silent = meta[8]

-- A request that was given up on may arrive after the release meant to undo it.
local last_sequence = meta[9] and string.match(meta[9], '^%d+ (%d+)') or '0'
if sequence == '0' then
  sequence = last_sequence
elseif tonumber(sequence) < tonumber(last_sequence) then
  return redis.error_reply('STALE a later batch has been applied')
end
set('s:' .. session, int(now + ttl + 60000) .. ' ' .. sequence .. ' ' .. label)

-- The longest lease time in use is forgotten some time after its last use.
local longest, longest_until = string.match(meta[5] or '0 0', '(%d+) (%d+)')
longest, longest_until = tonumber(longest), tonumber(longest_until)
if now > longest_until or ttl > longest or (ttl == longest and now + 2 * ttl > longest_until) then
  set('longest', int(ttl) .. ' ' .. int(now + 3 * ttl))
end

-- unsure_since is when leases may last have been granted that this data lacks.
local unsure_since
local replication = info('replication')
local replid, replid2 = string.match(replication, 'master_replid:(%x+)%s+master_replid2:(%x+)')
if replid and replid ~= meta[6] then -- as after a restart or promotion, but also when a first replica comes
  local about = info('server')
  local server = (string.match(about, 'run_id:(%x+)') or '') .. ' ' .. replid2
  if server ~= meta[7] then
    local uptime = tonumber(string.match(about, 'uptime_in_seconds:(%d+)')) or 0
    local promoted = string.find(replid2, '[^0]')
    unsure_since = promoted and now or now - math.max(uptime - 1, 0) * 1000
    set('server', server)
    silent = false
  end
  set('replid', replid)
end
if not epoch then -- first use, unless some session is older than the hash
  local listeners = redis.pcall('PUBSUB', 'NUMSUB', channel)
  unsure_since = (known_epoch > 0 or (listeners[2] or 0) > 0) and now or unsure_since or 0
elseif epoch < known_epoch or fence < known_fence then
  unsure_since = now
end

local old_pause = pause
if unsure_since then
  fence = math.max(micros, fence + 1, known_fence + 1)
  epoch = fence
  set('format', '1')
  set('epoch', int(epoch))
  set('fence', int(fence))
  if least_pause > 0 then
    pause = math.max(pause, unsure_since + math.max(least_pause, longest, ttl))
  end
end
if least_pause > 0 and known_epoch > 0 and known_epoch ~= epoch then
  -- Whoever began this epoch may not have known of this session's leases.
  -- An epoch is ahead of the clock if an earlier primary's clock was.
  pause = math.max(pause, math.min(math.floor(epoch / 1000), now) + math.max(least_pause, ttl))
end
if pause ~= old_pause then
  set('pause', int(pause))
end
local paused = pause > now

-- Replicas acknowledge each second. If all have fallen silent this may be a
-- primary that is cut off, and it stays suspect after it has dropped them.
local replicas = 0
if not string.find(replication, 'connected_slaves:0', 1, true) then
  local heard = false
  for lag in string.gmatch(replication, 'state=online,offset=[1-9]%d*,lag=(%d+)') do
    replicas = replicas + 1
    heard = heard or tonumber(lag) < 2
  end
  if replicas > 0 then
    silent = not heard and '1'
  end
end
if silent ~= meta[8] then
  set('silent', silent)
end

