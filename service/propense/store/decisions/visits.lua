-- An experiment's index of each unit's decisions; store/decisions/visits.py reads it. A unit's
-- string is the time of its first decision, and then an entry for each, which ends in its length.

local MOST_VISIT_BYTES, KEPT_VISIT_BYTES = 16384, 12288
local remembers_for
at_start(function()
  remembers_for = nil
end)

local function drop_oldest_visits(visits)
  local packed = redis.call('GET', visits)
  local start = #packed
  repeat
    start = start - struct.unpack('<H', packed, start - 1)
  until start <= 8 or #packed - start >= KEPT_VISIT_BYTES
  redis.call('SET', visits, packed:sub(1, 8) .. packed:sub(start + 1), 'KEEPTTL')
end

local function note_visit(visits, cold, page, holdout_place)
  local arms = ''
  for i = 1, page.slots do
    arms = arms .. '\255' .. page[i].arm
  end
  -- A decision's own time trails Redis's, so it could seem to precede an event that came before it.
  local head = struct.pack('<dIBB', now, page[1].version, page.deferred and 0 or 1, #holdout_place)
  local entry = page.token .. head .. holdout_place .. arms
  entry = entry .. struct.pack('<H', #entry + 2)
  remembers_for = remembers_for or tonumber(redis.call('HGET', KEYS[1], 'remembers_for')) or 0
  local ends_at = digits((page.closes_at_us + remembers_for) / 1000)
  local earlier, earlier_end = cold_visits(cold, visits)
  if earlier then
    redis.call('SET', visits, earlier, 'PXAT', earlier_end)
    cold_remove(cold, visits)
  end
  if not redis.call('SET', visits, head:sub(1, 8) .. entry, 'NX', 'PXAT', ends_at) then
    if redis.call('APPEND', visits, entry) > MOST_VISIT_BYTES then
      drop_oldest_visits(visits)
    end
    redis.call('PEXPIREAT', visits, ends_at, 'GT')
  end
end
