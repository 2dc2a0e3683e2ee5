-- The rest of a batch, after epoch.lua. Each operation is four arguments:
-- what, field, claim and a value. Each but a release adds two numbers to the
-- reply. A key's line is one field, with a row for each claim:
--
--   session.claim fence limit expiry since state
--
-- The state is w (waiting), h (holding) or r (holding, and revoked).

local HELD, BUSY, PAUSED, LOST, REVOKED, WAITING = -1, -2, -3, -4, -5, 0
local FIRST = 9

local stored = {}
if #ARGV >= FIRST then
  local fields = {}
  for i = FIRST, #ARGV, 4 do
    local field = ARGV[i + 1]
    if stored[field] == nil then -- a long line is not read once for each of its claims
      fields[#fields + 1], stored[field] = field, false
    end
  end
  for i, value in ipairs(redis.call('HMGET', hash, unpack(fields))) do
    stored[fields[i]] = value
  end
end

local lines, changed, admitted = {}, {}, {}
local prefix, now_text, expiry = session .. '.', int(now), int(now + ttl + 1)

-- Fences need only rise within a key, so the new keys of a batch share one.
local fence_text
local function next_fence()
  fence = math.max(fence + 1, micros)
  fence_text = int(fence)
  return fence_text
end

local function add(line, claim)
  line[#line + 1] = claim
  line.by_id[claim.id] = claim
  line.soonest = math.min(line.soonest, tonumber(claim.expiry))
  if claim.state ~= 'w' then
    line.holders = line.holders + 1
  end
end

local function remove(line, claim)
  line.by_id[claim.id] = nil
  if claim.state ~= 'w' then
    line.holders = line.holders - 1
  end
  claim.state = nil
end

local function advance(line)
  while not paused and line.next <= #line do
    local claim = line[line.next]
    if claim.state == 'w' then
      if line.holders >= tonumber(claim.limit) then
        return
      end
      claim.state, claim.since = 'h', now_text
      line.holders = line.holders + 1
      admitted[claim] = true
    end
    line.next = line.next + 1
  end
end

-- Waiters of an earlier epoch join again: their fences may have been passed.
local function load(field)
  local line = lines[field]
  if not line then
    line = { by_id = {}, holders = 0, next = 1, soonest = now + ttl }
    for id, fenced, limit, expires, since, state in string.gmatch(stored[field] or '', '(%S+) (%d+) (%d+) (%d+) (%d+) (%a)\n') do
      if tonumber(expires) > now and (state ~= 'w' or tonumber(fenced) > epoch) then
        add(line, { id = id, fence = fenced, limit = limit, expiry = expires, since = since, state = state })
      end
    end
    lines[field], changed[field] = line, true
    advance(line)
  end
  return line
end

local function try(field, id, limit, queue)
  if not stored[field] and not lines[field] and not paused then -- the common case, without tables
    stored[field] = id .. ' ' .. (fence_text or next_fence()) .. ' ' .. limit .. ' ' .. expiry .. ' ' .. now_text .. ' h\n'
    changed[field] = true
    return HELD, fence
  end
  local line = load(field)
  local claim = line.by_id[id]
  if claim and tonumber(claim.fence) < epoch then
    remove(line, claim)
    claim = nil
  end
  if not claim then
    claim = { id = id, fence = next_fence(), limit = limit, expiry = expiry, since = now_text, state = 'w' }
    add(line, claim)
    advance(line)
  end
  claim.expiry, admitted[claim] = expiry, nil
  if claim.state ~= 'w' then
    return HELD, tonumber(claim.fence)
  elseif queue then
    return (paused and pause or line.soonest) - now + 1, tonumber(claim.fence)
  end
  remove(line, claim)
  return paused and PAUSED or BUSY, 0
end

local function release(field, id)
  if paused then -- or a renewal on its way would take the lease up again
    set('x:' .. id, expiry)
  end
  local text = stored[field]
  if text and not lines[field] and string.find(text, '\n', 1, true) == #text and string.sub(text, 1, #id + 1) == id .. ' ' then
    stored[field], changed[field] = false, true
    return
  end
  local line = load(field)
  if line.by_id[id] then
    remove(line, line.by_id[id])
    advance(line)
  end
end

-- A holder that the data has forgotten takes its lease up again, unless a
-- later one has the key. Of two exclusive holders the higher fence wins.
local function restore(line, id, fenced, limit)
  if not paused or redis.call('HEXISTS', hash, 'x:' .. id) == 1 then
    return nil
  end
  for _, other in ipairs(line) do
    if other.state and other.state ~= 'w' then
      if tonumber(other.fence) > tonumber(fenced) and (other.limit == '1' or tonumber(other.fence) > epoch) then
        return nil
      elseif limit == '1' and tonumber(other.fence) < tonumber(fenced) then
        remove(line, other)
      end
    end
  end
  add(line, { id = id, fence = fenced, limit = limit, expiry = expiry, since = now_text, state = 'h' })
  return line.by_id[id]
end

local function renew(field, id, value, held)
  local fenced, limit = string.match(value, '(%d+) (%d+)')
  local line = load(field)
  local claim = line.by_id[id]
  if held and not claim then
    claim = restore(line, id, fenced, limit)
  end
  if not claim or claim.fence ~= fenced or (not held and tonumber(fenced) < epoch) then
    return LOST, 0
  end
  claim.expiry = expiry
  return claim.state == 'w' and WAITING or claim.state == 'r' and REVOKED or HELD, 0
end

local function revoke(field)
  for _, claim in ipairs(load(field)) do
    if claim.state == 'h' then
      claim.state = 'r'
    end
  end
  return 0, 0
end

local function mark(field, raise_to)
  if tonumber(raise_to) > (tonumber(stored[field]) or 0) then
    stored[field], changed[field] = raise_to, true
  end
  return tonumber(stored[field]) or 0, micros
end

local reply = { epoch, 0, math.max(pause - now, 0), replicas, silent and 1 or 0 }
for i = FIRST, #ARGV, 4 do
  local what, field, id, value = ARGV[i], ARGV[i + 1], prefix .. ARGV[i + 2], ARGV[i + 3]
  local n = #reply
  if what == 'release' then
    release(field, id)
  elseif what == 'queue' or what == 'try' then
    reply[n + 1], reply[n + 2] = try(field, id, value, what == 'queue')
  elseif what == 'hold' or what == 'wait' then
    reply[n + 1], reply[n + 2] = renew(field, id, value, what == 'hold')
  elseif what == 'mark' then
    reply[n + 1], reply[n + 2] = mark(field, value)
  else
    reply[n + 1], reply[n + 2] = revoke(field)
  end
end
reply[2] = fence

for field in pairs(changed) do
  local text = stored[field]
  if lines[field] then
    local rows = {}
    for _, c in ipairs(lines[field]) do
      if c.state then
        rows[#rows + 1] = c.id .. ' ' .. c.fence .. ' ' .. c.limit .. ' ' .. c.expiry .. ' ' .. c.since .. ' ' .. c.state .. '\n'
      end
    end
    text = #rows > 0 and table.concat(rows)
  end
  set(field, text)
end
if fence_text then
  set('fence', fence_text)
end
redis.call('HSET', hash, unpack(sets))
if #deletes > 0 then
  redis.call('HDEL', hash, unpack(deletes))
end

for claim in pairs(admitted) do
  if claim.state then -- pcall: an ACL may deny this after the writes have taken effect
    local owner, number = string.match(claim.id, '(.*)%.(.*)')
    redis.pcall('PUBLISH', channel .. ':' .. owner, number .. ' ' .. claim.fence)
  end
end
return reply
