-- Is this still the data that earlier leases were granted on? If not, a new epoch
-- begins, with a pause in which nothing is granted and running holders take
-- their leases up again. batch.lua describes the parameters db and request.

-- decimal is used in place of tostring, which would round a fence.
local function decimal(number)
  return string.format('%.0f', number)
end

-- put notes a change to the hash. A value of false deletes the field.
local function put(db, field, value)
  if value then
    db.sets[#db.sets + 1] = field
    db.sets[#db.sets + 1] = value
  else
    db.deletes[#db.deletes + 1] = field
  end
end

local function nextFence(db)
  db.fence = math.max(db.fence + 1, db.micros)
  db.fenceText = decimal(db.fence)
  return db.fenceText
end

-- checkEpoch is seldom called, so its functions are local to it.
local function checkEpoch(db, request, replication)
  -- longestLeaseTime returns the longest that was in use before this request. One
  -- is forgotten some time after its last use.
  local function longestLeaseTime(ttl)
    local longest, keptUntil = string.match(db.longest or '0 0', '(%d+) (%d+)')
    longest, keptUntil = tonumber(longest), tonumber(keptUntil)
    local needsRefresh = ttl == longest and db.now + 2 * ttl > keptUntil
    if db.now > keptUntil or ttl > longest or needsRefresh then
      put(db, 'longest', decimal(ttl) .. ' ' .. decimal(db.now + 3 * ttl))
    end
    return longest
  end

  -- serverChangedAt returns when the server was started or promoted, or nil if the
  -- hash has been written since.
  local function serverChangedAt()
    local replid, formerReplid = string.match(replication, 'master_replid:(%x+)%s+master_replid2:(%x+)')
    if not replid or replid == db.replid then
      return nil
    end
    put(db, 'replid', replid)
    local info = redis.call('INFO', 'server')
    local server = (string.match(info, 'run_id:(%x+)') or '') .. ' ' .. formerReplid
    if server == db.server then -- the replication ID also changes when a first replica comes
      return nil
    end
    put(db, 'server', server)
    db.isNewServer = true
    local wasPromoted = string.find(formerReplid, '[^0]')
    if wasPromoted then
      return db.now
    end
    local uptime = tonumber(string.match(info, 'uptime_in_seconds:(%d+)')) or 0
    return db.now - math.max(uptime - 1, 0) * 1000
  end

  -- hasLostData reports whether some session has seen more than the hash now has.
  local function hasLostData()
    if db.epoch then
      return db.epoch < request.knownEpoch or db.fence < request.knownFence
    end
    local subscribers = redis.pcall('PUBSUB', 'NUMSUB', request.channel)[2] or 0
    return request.knownEpoch > 0 or subscribers > 0
  end

  local function extendPause(from, leaseTime)
    local ends = from + math.max(request.leastPause, leaseTime)
    if request.leastPause > 0 and ends > db.pause then
      db.pause = ends
      put(db, 'pause', decimal(ends))
    end
  end

  local longest = longestLeaseTime(request.ttl)

  -- Leases that this data lacks may have been granted until forgottenUntil.
  local forgottenUntil = serverChangedAt()
  if hasLostData() or db.anonymous and (request.forgotScript or not db.epoch) then
    forgottenUntil = db.now
  end
  if forgottenUntil or not db.epoch then
    db.fence = math.max(db.fence, request.knownFence)
    put(db, 'format', '1')
    put(db, 'epoch', nextFence(db))
    db.epoch = db.fence
    extendPause(forgottenUntil or 0, math.max(longest, request.ttl))
  end
  if request.knownEpoch > 0 and request.knownEpoch ~= db.epoch then
    -- Whoever began this epoch may not have known of this session's leases.
    -- An epoch is ahead of the clock if an earlier primary's clock was.
    extendPause(math.min(math.floor(db.epoch / 1000), db.now), request.ttl)
  end
end

-- checkServer sets db.paused and db.anonymous, and returns what INFO says of replication.
local function checkServer(db, request)
  local replication, isMiniredis = redis.pcall('INFO', 'replication'), false
  if type(replication) ~= 'string' then -- miniredis lacks the section, and has no restarts or replicas
    isMiniredis = not replication or string.find(replication.err or '', 'section (replication)', 1, true)
    replication = ''
  end
  local unchanged = db.epoch == request.knownEpoch and db.fence >= request.knownFence
    and string.find(replication, 'master_replid:' .. (db.replid or '?'), 1, true)
  if not unchanged or request.sequence == '0' then
    db.anonymous = not isMiniredis and not string.find(replication, 'master_replid2:', 1, true)
    checkEpoch(db, request, replication)
  end
  db.paused = db.pause > db.now
  return replication
end

-- checkReplicas sets db.silent. Replicas acknowledge each second. If all have fallen
-- silent this may be a primary that is cut off, so it stays marked after it has dropped
-- them. It returns how many acknowledgements a write needs, how long the silence has
-- lasted, and how many Sentinels there were when it began.
local function checkReplicas(db, request, replication)
  local wasSilent, acksNeeded, leastLag = db.silent, 0, math.huge
  db.silent = not db.isNewServer and wasSilent
  if not db.anonymous and not string.find(replication, 'connected_slaves:0', 1, true) then
    for lag in string.gmatch(replication, 'state=online,offset=[1-9]%d*,lag=(%d+)') do
      acksNeeded = 1
      leastLag = math.min(leastLag, tonumber(lag))
      db.silent = leastLag >= 2 and '1'
    end
  end
  if not db.silent then
    if wasSilent or request.sequence == '0' then -- an earlier release deletes only the first
      put(db, 'silent', false)
      put(db, 'silence', false)
    end
    return acksNeeded, 0, 0
  end

  local silence = wasSilent and not db.isNewServer and redis.call('HGET', KEYS[1], 'silence')
  if not silence then
    silence = db.nowText .. ' ' .. (redis.pcall('PUBSUB', 'NUMSUB', '__sentinel__:hello')[2] or 0)
    put(db, 'silent', '1')
    put(db, 'silence', silence)
  end
  local since, sentinels = string.match(silence, '(%d+) (%d+)')
  return acksNeeded, math.min(db.now - since, leastLag * 1000), sentinels + 0 -- that release may have left an old time
end
