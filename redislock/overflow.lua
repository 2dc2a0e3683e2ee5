-- A key's line is read and written whole, so it keeps only its first few waiters.
-- The rest are in its overflow, a linked list with a field for each claim:
--
--   q:<key>            born expiry first last lastInLine
--   w:<key> <claim>    fence limit expiry previous next
--
-- born is the fence of the list's first claim, and expiry the latest of its claims'.
-- A list that has run out is dropped whole, and the sweep takes its claims.

-- openOverflow takes the stored q field, or false. Claims are written at once, and
-- the q field by close.
local function openOverflow(db, key, stored)
  local NONE = '-'
  local list = { first = NONE, last = NONE, expiry = 0 }
  if stored then
    local born, expiry, first, last, lastInLine = string.match(stored, '(%d+) (%d+) (%S+) (%S+) (%S+)')
    if tonumber(expiry) > db.now and tonumber(born) > db.epoch then
      list = { born = born, expiry = tonumber(expiry), first = first, last = last, lastInLine = lastInLine }
    end
  end

  local function read(name)
    local text = list.first ~= NONE and redis.call('HGET', KEYS[1], 'w:' .. key .. ' ' .. name)
    local fence, limit, expiry, previous, next = string.match(text or '', '(%d+) (%d+) (%d+) (%S+) (%S+)')
    if fence and tonumber(fence) >= tonumber(list.born) then
      return { name = name, fence = fence, limit = limit, expiry = expiry, previous = previous, next = next }
    end
  end

  function list.write(claim)
    list.expiry = math.max(list.expiry, tonumber(claim.expiry))
    redis.call('HSET', KEYS[1], 'w:' .. key .. ' ' .. claim.name,
      table.concat({ claim.fence, claim.limit, claim.expiry, claim.previous, claim.next }, ' '))
  end

  -- point sets one link of a claim, or else of the list's end.
  local function point(name, link, listEnd, target)
    local claim = name ~= NONE and read(name)
    if claim then
      claim[link] = target
      list.write(claim)
    else
      list[listEnd] = target
    end
  end

  function list.append(claim)
    if list.first == NONE then
      list.born, list.last = claim.fence, NONE
    end
    claim.previous, claim.next = list.last, NONE
    list.write(claim)
    point(list.last, 'next', 'first', claim.name)
    list.last = claim.name
  end

  function list.remove(claim)
    redis.call('HDEL', KEYS[1], 'w:' .. key .. ' ' .. claim.name)
    point(claim.next, 'previous', 'last', claim.previous)
    point(claim.previous, 'next', 'first', claim.next)
  end

  -- find removes a claim that has run out.
  function list.find(name)
    local claim = read(name)
    if claim and tonumber(claim.expiry) <= db.now then
      return list.remove(claim)
    end
    return claim
  end

  -- pop removes the first claim that has not run out, if there is one.
  function list.pop()
    while list.first ~= NONE do
      local claim = read(list.first)
      if not claim then -- someone has deleted it, so those behind it must join again
        list.first = NONE
        return nil
      end
      list.remove(claim)
      if tonumber(claim.expiry) > db.now then
        return claim
      end
    end
  end

  function list.close(lastInLine)
    local text = list.first ~= NONE and table.concat({ list.born, decimal(list.expiry), list.first, list.last, lastInLine }, ' ')
    if text ~= stored then
      put(db, 'q:' .. key, text)
    end
  end

  return list
end
