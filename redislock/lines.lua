-- After quick.lua: the operations that it left, on lines taken apart. What to
-- do is "claim verb value". An operation on the same field as an earlier one has
-- that one's number for its field, so that a long line is read once. Each adds
-- its number and two more to the reply.

local HELD, BUSY, PAUSED, LOST, REVOKED, WAITING = -1, -2, -3, -4, -5, 0
local lines, marks, admitted = {}, {}, {}

local function next_fence()
  fence = math.max(fence + 1, micros)
  return format('%.0f', fence)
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
    for id, fenced, limit, expires, since, state in string.gmatch(stored[META + field] or '', '(%S+) (%d+) (%d+) (%d+) (%d+) (%a)\n') do
      if tonumber(expires) > now and (state ~= 'w' or tonumber(fenced) > epoch) then
        add(line, { id = id, fence = fenced, limit = limit, expiry = expires, since = since, state = state })
      end
    end
    lines[field] = line
    advance(line)
  end
  return line
end

local function try(field, id, limit, queue)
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
    set('x:' .. id, format('%.0f', pause))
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
    return LOST
  end
  claim.expiry = expiry
  return claim.state == 'w' and WAITING or claim.state == 'r' and REVOKED or HELD
end

local function revoke(field)
  for _, claim in ipairs(load(field)) do
    if claim.state == 'h' then
      claim.state = 'r'
    end
  end
end

local function mark(field, raise_to)
  local last = marks[field] or tonumber(stored[META + field]) or 0
  if tonumber(raise_to) > last then
    last, marks[field] = tonumber(raise_to), tonumber(raise_to)
    set(ARGV[HEADER + field], raise_to)
  end
  return last, micros
end

for _, n in ipairs(left) do
  local field = tonumber(ARGV[HEADER + n]) or n
  local id, verb, value = string.match(ARGV[HEADER + count + n], '^(%S*) (%a*) ?(.*)')
  local code, number = 0, 0
  if n <= tries then
    code, number = try(field, id, '1', n <= queues)
  elseif n <= releases or verb == 'release' then
    release(field, id)
  elseif verb == 'queue' or verb == 'try' then
    code, number = try(field, id, value, verb == 'queue')
  elseif verb == 'hold' or verb == 'wait' then
    code = renew(field, id, value, verb == 'hold')
  elseif verb == 'mark' then
    code, number = mark(field, value)
  else
    revoke(field)
  end
  size = #reply
  reply[size + 1], reply[size + 2], reply[size + 3] = n, code, number
end

for field, line in pairs(lines) do
  local rows = {}
  for _, c in ipairs(line) do
    if c.state then
      rows[#rows + 1] = c.id .. ' ' .. c.fence .. ' ' .. c.limit .. ' ' .. c.expiry .. ' ' .. c.since .. ' ' .. c.state .. '\n'
    end
  end
  local text = #rows > 0 and table.concat(rows)
  if text ~= stored[META + field] then
    set(ARGV[HEADER + field], text)
  end
end
commit()

for claim in pairs(admitted) do
  if claim.state then -- pcall: an ACL may deny this after the writes have taken effect
    local owner, number = string.match(claim.id, '(.*)%.(.*)')
    redis.pcall('PUBLISH', channel .. ':' .. owner, number .. ' ' .. claim.fence)
  end
end
return reply
