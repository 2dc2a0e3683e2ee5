-- Applies one batch of operations, and follows epoch.lua, overflow.lua and line.lua. The
-- request is the script's arguments. db is the hash as it was read, the server's
-- clock, and the changes so far. Those are written only at the end, so a refusal
-- leaves no half of a batch. Times are milliseconds, and fences microseconds.

-- Operation n has a field, a claim's name and an action: "verb limit fenceOrMark".
-- A repeated field is sent as the index of the first operation on that field,
-- so that a long line is read once. The action is a bare verb if the claim is
-- exclusive and no other operation is on its key.
local function readRequest()
  local HEADER = 9
  local count = (#ARGV - HEADER) / 3
  return {
    session = ARGV[1], label = ARGV[2], channel = ARGV[3], sequence = ARGV[4], -- 0 for a renewal
    ttl = ARGV[5] + 0, leastPause = ARGV[6] + 0, knownEpoch = ARGV[7] + 0, knownFence = ARGV[8] + 0,
    forgotScript = ARGV[9] == '1',
    fields = { unpack(ARGV, HEADER + 1, HEADER + count) },
    claims = { unpack(ARGV, HEADER + count + 1, HEADER + 2 * count) },
    actions = { unpack(ARGV, HEADER + 2 * count + 1) },
  }
end

-- readHash also returns the stored format, and the session's own field.
local function readHash(request)
  local clock = redis.call('TIME')
  local micros = clock[1] * 1000000 + clock[2]
  local now = math.floor(micros / 1000)
  local values = redis.call('HMGET', KEYS[1], 'format', 'epoch', 'pause', 'fence', 'longest', 'replid', 'server', 'silent',
    request.session, unpack(request.fields))
  return {
    micros = micros, now = now, nowText = decimal(now), expiryText = decimal(now + request.ttl + 1),
    epoch = values[2] and values[2] + 0, pause = (values[3] or 0) + 0, fence = (values[4] or 0) + 0,
    longest = values[5], replid = values[6], server = values[7], silent = values[8],
    stored = { unpack(values, 10) }, -- by operation
    sets = {}, deletes = {},
  }, values[1], values[9]
end

-- applyUncontended takes the keys that are free, all with one fence, and frees
-- those with no other claim. Most operations are of these kinds, and not parsing
-- their lines doubles the rate. It returns that fence, and the other operations' indexes.
local function applyUncontended(db, request)
  local others, rowEnd, find = {}, nil, string.find
  local sets, deletes, stored, fields, claims = db.sets, db.deletes, db.stored, request.fields, request.claims
  for n, action in ipairs(request.actions) do
    local text = stored[n]
    if db.paused then
      others[#others + 1] = n
    elseif not text and (action == 'join' or action == 'try') then
      rowEnd = rowEnd or ' ' .. nextFence(db) .. ' 1 ' .. db.expiryText .. ' ' .. db.nowText .. ' h\n'
      local size = #sets
      sets[size + 1], sets[size + 2] = fields[n], claims[n] .. rowEnd
    elseif text and action == 'release' and find(text, '\n', 1, true) == #text and find(text, claims[n] .. ' ', 1, true) == 1 then
      deletes[#deletes + 1] = fields[n]
    else
      others[#others + 1] = n
    end
  end
  return db.fence, others
end

local function commit(db, request, admitted)
  if db.fenceText then
    put(db, 'fence', db.fenceText)
  end
  redis.call('HSET', KEYS[1], unpack(db.sets))
  if #db.deletes > 0 then
    redis.call('HDEL', KEYS[1], unpack(db.deletes))
  end
  for claim in pairs(admitted) do
    if claim.state then -- pcall, since an ACL may deny this after the writes have taken effect
      local session, id = string.match(claim.name, '(.*)%.(.*)')
      redis.pcall('PUBLISH', request.channel .. ':' .. session, id .. ' ' .. claim.fence)
    end
  end
end

local request = readRequest()
local db, format, session = readHash(request)
if format and format ~= '1' then
  return redis.error_reply('FORMAT the locks are stored in format ' .. format .. ', and this release reads format 1')
end

-- A request that was given up on may arrive after the release meant to undo it.
local lastSequence = session and string.match(session, '^%d+ (%d+)') or '0'
local sequence = request.sequence == '0' and lastSequence or request.sequence
if sequence + 0 < lastSequence + 0 then
  return redis.error_reply('STALE a later batch has been applied')
end
put(db, request.session, db.expiryText .. ' ' .. sequence .. ' ' .. request.label)

local replication = checkServer(db, request)
local acksNeeded, silentFor, sentinels = checkReplicas(db, request, replication)
local uncontendedFence, others = applyUncontended(db, request)
local reply = {
  db.epoch, 0, acksNeeded, db.anonymous and 1 or 0, db.silent and 1 or 0, silentFor, sentinels,
  math.max(db.pause - db.now, 0), db.micros, uncontendedFence,
}
local admitted = #others > 0 and applyToLines(db, request, others, reply) or {}
commit(db, request, admitted)
reply[2] = db.fence
return reply
