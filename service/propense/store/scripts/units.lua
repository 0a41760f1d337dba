-- Sticky units. KEYS[6] has, by a unit's digest, whether it has seen its arms, and their summary.
-- KEYS[7] has the time at which they were drawn. Arms that it has not seen bind a unit only while
-- their decision is open.

local sticky_for, most_units
local function read_settings()
  if not sticky_for then
    local found = redis.call('HMGET', KEYS[1], 'sticky_for', 'most_units')
    sticky_for, most_units = tonumber(found[1]) or 0, tonumber(found[2]) or 0
  end
end

-- A unit's summary, and whether it has seen those arms; nothing if it is free.
local function arms_of(unit)
  read_settings()
  local entry = redis.call('HGET', KEYS[6], unit)
  if entry and redis.call('ZSCORE', KEYS[7], unit) + sticky_for > now then
    local held, seen = entry:sub(2), entry:sub(1, 1) == '1'
    if seen or closes_at_us(held) > now then
      return held, seen
    end
  end
end

local function bind(page, seen)
  read_settings()
  redis.call('HSET', KEYS[6], page[1].sticky, (seen and '1' or '0') .. summary(page))
  -- Up to two go for each that comes, so that a lowered limit is reached without a long call.
  if redis.call('ZADD', KEYS[7], digits(page.decided_at), page[1].sticky) == 1 then
    for _ = 1, math.min(redis.call('ZCARD', KEYS[7]) - most_units, 2) do
      redis.call('HDEL', KEYS[6], redis.call('ZPOPMIN', KEYS[7])[1])
    end
  end
end
