-- A key's line is one field, with a row for each claim:
--
--   session.claim fence limit expiry since state
--
-- Once parsed, it is a list of claims, in which one that has left has no state.
-- Holders that the batch has nothing to do with stay as text, in runs.
-- Waiters beyond the first few are in the key's overflow.

-- applyToLines does the operations with these indexes, and adds to the reply the
-- index, status, fence or mark, and time until the next try of each. It returns
-- the set of claims that must be told of their admission. Its functions are local
-- to it so that a batch which needs none of them does not make them.
local function applyToLines(db, request, indexes, reply)
  local WAITING, HOLDING, REVOKED = 'w', 'h', 'r'
  local STATUS = { held = 1, waiting = 2, busy = 3, paused = 4, lost = 5, revoked = 6 }
  local SHARED, WAITERS_IN_LINE = 32767, 4
  local admitted = {}

  -- count keeps the numbers of waiters, of holders, and of holders with each limit.
  local function count(line, claim, change)
    if claim.state == WAITING then
      line.waiters = line.waiters + change
    else
      line.holders = line.holders + change
      line.holdersByLimit[claim.limit] = (line.holdersByLimit[claim.limit] or 0) + change
    end
  end

  local function add(line, claim)
    line[#line + 1] = claim
    line.byName[claim.name] = claim
    count(line, claim, 1)
  end

  local function remove(line, claim)
    line.byName[claim.name] = nil
    count(line, claim, -1)
    claim.state = nil
  end

  -- admits has the rule for who may hold a key, as Line does in package locker.
  local function admits(line, limit)
    local smallest = tonumber(limit)
    for holdersLimit, holders in pairs(line.holdersByLimit) do
      if holders > 0 then
        smallest = math.min(smallest, tonumber(holdersLimit))
      end
    end
    return not db.paused and (line.holders < smallest or smallest == SHARED)
  end

  -- moveUp brings the overflow's first claim into the line, and returns it.
  local function moveUp(line)
    local claim = line.overflow and line.overflow.pop()
    if claim then
      claim.state, claim.since = WAITING, db.nowText
      add(line, claim)
    end
    return claim
  end

  local function admitWaiters(line)
    while line.firstWaiter <= #line or moveUp(line) do
      local claim = line[line.firstWaiter]
      if claim.state == WAITING then
        if not admits(line, claim.limit) then
          break
        end
        count(line, claim, -1)
        claim.state, claim.since = HOLDING, db.nowText
        count(line, claim, 1)
        admitted[claim] = true
      end
      line.firstWaiter = line.firstWaiter + 1
    end
    while line.waiters < WAITERS_IN_LINE and moveUp(line) do
    end
  end

  -- isNamed has the claims that the batch is about. Revoking and restoring are about all.
  local isNamed, needsEveryClaim = {}, db.paused
  for _, n in ipairs(indexes) do
    isNamed[request.claims[n]] = true
    needsEveryClaim = needsEveryClaim or string.find(request.actions[n], '^revoke')
  end

  -- parse leaves out claims that have run out, and waiters of an earlier epoch,
  -- whose fences may have been passed.
  local function parse(key, text)
    local line = { key = key, byName = {}, holders = 0, holdersByLimit = {}, waiters = 0, firstWaiter = 1, soonestExpiry = db.now + request.ttl }
    local lastName, run
    for from, name, limit, expiry, state, to in string.gmatch(text or '', '()([^ ]+) [^ ]+ ([^ ]+) ([^ ]+) [^ ]+ (.)\n()') do
      local expires = expiry + 0
      if expires <= db.now then
        run = nil
      elseif state == HOLDING and not isNamed[name] and not needsEveryClaim then
        if not run then
          run = { text = text, from = from, state = HOLDING }
          line[#line + 1] = run
        end
        run.to, run.name = to - 1, name
        line.holders, line.holdersByLimit[limit] = line.holders + 1, (line.holdersByLimit[limit] or 0) + 1
      else
        run = nil
        local fence, since = string.match(text, '^%S+ (%d+) %d+ %d+ (%d+)', from)
        if state ~= WAITING or tonumber(fence) > db.epoch then
          add(line, { name = name, fence = fence, limit = limit, expiry = expiry, since = since, state = state })
        end
      end
      if expires > db.now and expires < line.soonestExpiry then
        line.soonestExpiry = expires
      end
      lastName = name
    end
    local overflow = redis.call('HGET', KEYS[1], 'q:' .. key)
    line.overflow = overflow and openOverflow(db, key, overflow)
    -- The first release knows no overflow, and may have put a claim ahead of it.
    -- The whole overflow then follows that claim, with higher fences.
    if line.overflow and line.overflow.lastInLine ~= lastName then
      for claim in moveUp, line do
        claim.fence = nextFence(db)
      end
    end
    admitWaiters(line)
    return line
  end

  -- format returns false for an empty line, and also the name of the last claim.
  local function format(line)
    local rows, lastName = {}, nil
    for _, c in ipairs(line) do
      if c.state then
        rows[#rows + 1] = c.text and string.sub(c.text, c.from, c.to)
          or c.name .. ' ' .. c.fence .. ' ' .. c.limit .. ' ' .. c.expiry .. ' ' .. c.since .. ' ' .. c.state .. '\n'
        lastName = c.name
      end
    end
    return #rows > 0 and table.concat(rows), lastName
  end

  local function findInOverflow(line, name)
    return line.overflow and not line.byName[name] and line.overflow.find(name)
  end

  local function try(line, name, limit, staysInLine)
    local retryAfter = (db.paused and db.pause or line.soonestExpiry) - db.now + 1
    local refusal = db.paused and STATUS.paused or STATUS.busy
    local claim = findInOverflow(line, name)
    if claim then
      claim.expiry = db.expiryText
      line.overflow.write(claim)
      return STATUS.waiting, tonumber(claim.fence), retryAfter
    end

    claim = line.byName[name]
    if claim and tonumber(claim.fence) < db.epoch then
      remove(line, claim)
      admitWaiters(line)
      claim = nil
    end
    if not claim then
      if not staysInLine and line.waiters > 0 then
        return refusal
      end
      claim = { name = name, fence = nextFence(db), limit = limit, expiry = db.expiryText, since = db.nowText, state = WAITING }
      if line.waiters >= WAITERS_IN_LINE then
        line.overflow = line.overflow or openOverflow(db, line.key, false)
        line.overflow.append(claim)
      else
        add(line, claim)
        admitWaiters(line)
      end
    end
    claim.expiry = db.expiryText
    admitted[claim] = nil -- the reply tells it
    if claim.state ~= WAITING then
      return STATUS.held, tonumber(claim.fence)
    elseif staysInLine then
      return STATUS.waiting, tonumber(claim.fence), retryAfter
    end
    remove(line, claim)
    return refusal
  end

  local function release(line, name)
    if db.paused then -- or a renewal on its way would take the lease up again
      put(db, 'x:' .. name, decimal(db.pause))
    end
    local waiter = findInOverflow(line, name)
    if waiter then
      line.overflow.remove(waiter)
    elseif line.byName[name] then
      remove(line, line.byName[name])
      admitWaiters(line)
    end
  end

  -- restore lets a holder that the data has forgotten take its lease up again,
  -- unless a later one has the key. Of two exclusive holders the higher fence wins.
  local function restore(line, name, limit, fence)
    if not db.paused or redis.call('HEXISTS', KEYS[1], 'x:' .. name) == 1 then
      return
    end
    for _, other in ipairs(line) do
      if other.state and other.state ~= WAITING then
        local otherFence = tonumber(other.fence)
        if otherFence > tonumber(fence) and (other.limit == '1' or otherFence > db.epoch) then
          return
        elseif otherFence < tonumber(fence) and limit == '1' then
          remove(line, other)
        end
      end
    end
    add(line, { name = name, fence = fence, limit = limit, expiry = db.expiryText, since = db.nowText, state = HOLDING })
  end

  local function renew(line, name, limit, fence, isHolder)
    local waiter = not isHolder and findInOverflow(line, name)
    if waiter and waiter.fence == fence then
      waiter.expiry = db.expiryText
      line.overflow.write(waiter)
      return STATUS.waiting
    end
    if isHolder and not line.byName[name] then
      restore(line, name, limit, fence)
    end
    local claim = line.byName[name]
    if not claim or claim.fence ~= fence or (not isHolder and tonumber(fence) < db.epoch) then
      return STATUS.lost
    end
    claim.expiry = db.expiryText
    return claim.state == WAITING and STATUS.waiting or claim.state == REVOKED and STATUS.revoked or STATUS.held
  end

  local function revoke(line)
    for _, claim in ipairs(line) do
      if claim.state == HOLDING then
        claim.state = REVOKED
      end
    end
  end

  local function raiseMark(n, raiseTo)
    if tonumber(raiseTo) > tonumber(db.stored[n] or 0) then
      db.stored[n] = raiseTo
      put(db, request.fields[n], raiseTo)
    end
    return 0, tonumber(db.stored[n] or 0)
  end

  local lines = {} -- by the index of the first operation on each

  local function apply(n)
    local verb, limit, fenceOrMark = string.match(request.actions[n], '^(%a+) ?(%d*) ?(%d*)$')
    local name, first = request.claims[n], tonumber(request.fields[n]) or n
    if verb == 'mark' then
      return raiseMark(first, fenceOrMark)
    elseif verb == 'label' or verb == 'unlabel' then -- the text comes in place of a claim's name
      return put(db, request.fields[first], verb == 'label' and db.expiryText .. ' ' .. name)
    end
    lines[first] = lines[first] or parse(string.sub(request.fields[first], 3), db.stored[first])
    if verb == 'join' or verb == 'try' then
      return try(lines[first], name, limit == '' and '1' or limit, verb == 'join')
    elseif verb == 'release' then
      return release(lines[first], name)
    elseif verb == 'renewHolder' or verb == 'renewWaiter' then
      return renew(lines[first], name, limit, fenceOrMark, verb == 'renewHolder')
    end
    return revoke(lines[first])
  end

  for _, n in ipairs(indexes) do
    local status, fenceOrMark, retryAfter = apply(n)
    local size = #reply
    reply[size + 1], reply[size + 2], reply[size + 3], reply[size + 4] = n, status or 0, fenceOrMark or 0, retryAfter or 0
  end
  for n, line in pairs(lines) do
    local text, lastName = format(line)
    if line.overflow then
      line.overflow.close(lastName)
    end
    if text ~= db.stored[n] then
      put(db, request.fields[n], text)
    end
  end
  return admitted
end
