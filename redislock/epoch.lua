-- The start of every batch: is this still the data that earlier leases were
-- granted on? If not, a new epoch begins, with a pause in which nothing is
-- granted and running holders take their leases up again.
--
-- Times are milliseconds and fences microseconds, by the server's clock. They
-- are written with string.format, as tostring would round them.
--
-- After the arguments named below come the fields of all the operations, and
-- then as many that say what to do; quick.lua has the details.

local hash = KEYS[1]
local session, label, channel, sequence = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local ttl, least_pause, known_epoch, known_fence = ARGV[5] + 0, ARGV[6], ARGV[7], ARGV[8] + 0
local HEADER = 11
local count = (#ARGV - HEADER) / 2
local format, find = string.format, string.find

local clock = redis.call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)
local expiry = format('%.0f', now + ttl + 1)

-- One read for the whole batch. The field of operation n is stored[META + n].
local META = 9
local stored = redis.call('HMGET', hash, 'format', 'epoch', 'pause', 'fence', 'longest', 'replid', 'server', 'silent', session,
  unpack(ARGV, HEADER + 1, HEADER + count))
if stored[1] and stored[1] ~= '1' then
  return redis.error_reply('FORMAT the locks are stored in format ' .. stored[1] .. ', and this release reads format 1')
end
local epoch, pause, fence, silent = stored[2], (stored[3] or 0) + 0, (stored[4] or 0) + 0, stored[8]

-- A request that was given up on may arrive after the release meant to undo it.
-- Renewals are not numbered.
local renewal = sequence == '0'
local last_sequence = stored[9] and string.match(stored[9], '^%d+ (%d+)') or '0'
if renewal then
  sequence = last_sequence
elseif sequence + 0 < last_sequence + 0 then
  return redis.error_reply('STALE a later batch has been applied')
end

-- Nothing is written until the end, so a refusal leaves no half of a batch.
local sets, deletes = { session, expiry .. ' ' .. sequence .. ' ' .. label }, {}
local function set(field, value)
  local list = value and sets or deletes
  list[#list + 1] = field
  list[#list + 1] = value or nil
end

local replication = redis.pcall('INFO', 'replication')
if type(replication) ~= 'string' then
  replication = ''
end

-- As a rule nothing has changed since the session's last batch.
if renewal or epoch ~= known_epoch or fence < known_fence or not find(replication, 'master_replid:' .. (stored[6] or '?'), 1, true) then
  epoch, known_epoch, least_pause = tonumber(epoch), tonumber(known_epoch), tonumber(least_pause)

  -- The longest lease time in use is forgotten some time after its last use.
  local longest, longest_until = string.match(stored[5] or '0 0', '(%d+) (%d+)')
  longest, longest_until = tonumber(longest), tonumber(longest_until)
  if now > longest_until or ttl > longest or (ttl == longest and now + 2 * ttl > longest_until) then
    set('longest', format('%.0f %.0f', ttl, now + 3 * ttl))
  end

  -- unsure_since is when leases may last have been granted that this data lacks.
  local unsure_since
  local replid, replid2 = string.match(replication, 'master_replid:(%x+)%s+master_replid2:(%x+)')
  if replid and replid ~= stored[6] then -- as after a restart or promotion, but also when a first replica comes
    local about = redis.call('INFO', 'server')
    local server = (string.match(about, 'run_id:(%x+)') or '') .. ' ' .. replid2
    if server ~= stored[7] then
      local uptime = tonumber(string.match(about, 'uptime_in_seconds:(%d+)')) or 0
      local promoted = find(replid2, '[^0]')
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
    set('epoch', format('%.0f', epoch))
    set('fence', format('%.0f', fence))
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
    set('pause', format('%.0f', pause))
  end
end
epoch = epoch + 0
local paused = pause > now

-- Replicas acknowledge each second. If all have fallen silent this may be a
-- primary that is cut off, and it stays suspect after it has dropped them.
local replicas = 0
if not find(replication, 'connected_slaves:0', 1, true) then
  local heard = false
  for lag in string.gmatch(replication, 'state=online,offset=[1-9]%d*,lag=(%d+)') do
    replicas = replicas + 1
    heard = heard or tonumber(lag) < 2
  end
  if replicas > 0 then
    silent = not heard and '1'
  end
end
if silent ~= stored[8] then
  set('silent', silent)
end

