-- Sticky units and their stays. KEYS are those of keys.for_deciding.
--
-- UNITS has each unit's binding, by its digest: whether it has seen its arms, when the last of its
-- decisions closes, the origin of its arms and their summary. Arms that it has not seen bind it
-- only while their decision is open. UNIT_TIMES has the time at which they were drawn.
--
-- STAYS has each stay, by its origin's token: the token and the record of its draw, when that was
-- shown, and its outcomes so far. A stay lasts while its unit is bound to it, and then until its
-- last decision closes, which STAY_ENDS has.

local UNITS, UNIT_TIMES, STAYS, STAY_ENDS, most_units
at_start(function()
  UNITS, UNIT_TIMES, STAYS, STAY_ENDS, most_units = KEYS[6], KEYS[7], KEYS[8], KEYS[9], nil
end)
local SEEN, UNSEEN = 'S', 'U'

-- A unit's binding, even if its time is up.
local function stored_binding(unit)
  local entry = redis.call('HGET', UNITS, unit)
  if entry then
    local flag, open_until, origin, at = struct.unpack('<c1dBc0', entry)
    local root, held = origin:sub(1, TOKEN_BYTES), entry:sub(at)
    return { seen = flag == SEEN, open_until = open_until, origin = origin, root = root, summary = held }
  end
end

local function is_binding(unit, held)
  return held
    and redis.call('ZSCORE', UNIT_TIMES, unit) + sticky_for > now
    and (held.seen or closes_at_us(held.summary) > now)
end

local function save_binding(unit, held)
  local start = struct.pack('<c1dB', held.seen and SEEN or UNSEEN, held.open_until, #held.origin)
  redis.call('HSET', UNITS, unit, start .. held.origin .. held.summary)
end

local function end_stay(held)
  if held.open_until <= now then
    redis.call('HDEL', STAYS, held.root)
  elseif redis.call('HEXISTS', STAYS, held.root) == 1 then
    redis.call('ZADD', STAY_ENDS, 'GT', digits(held.open_until), held.root)
  end
end

local function unbind(unit)
  local held = stored_binding(unit)
  if held then
    end_stay(held)
    redis.call('HDEL', UNITS, unit)
  end
  redis.call('ZREM', UNIT_TIMES, unit)
end

-- Binds a page's unit to its arms, in place of any stored binding, which is `earlier`.
local function bind(page, seen, earlier)
  local held = { seen = seen, open_until = page.closes_at_us, origin = page.origin, summary = summary(page) }
  if earlier and earlier.root == page.root then
    held.open_until = math.max(held.open_until, earlier.open_until)
  elseif earlier then
    end_stay(earlier)
  end
  save_binding(page.unit, held)
  if redis.call('ZADD', UNIT_TIMES, digits(page.decided_at), page.unit) == 1 then
    most_units = most_units or tonumber(redis.call('HGET', KEYS[1], 'most_units'))
    -- Past the limit, each new unit frees up to two of the oldest. So a lowered limit is reached
    -- little by little, without one long call.
    for _ = 1, math.min(redis.call('ZCARD', UNIT_TIMES) - most_units, 2) do
      unbind(redis.call('ZRANGE', UNIT_TIMES, 0, 0)[1])
    end
  end
end

local function read_stay(root)
  local packed = root and redis.call('HGET', STAYS, root)
  if packed then
    local token, record, shown_at, outcomes = cmsgpack.unpack(packed)
    return { root = root, token = token, record = record, shown_at = shown_at, outcomes = outcomes }
  end
end

local function save_stay(stay)
  redis.call('HSET', STAYS, stay.root, cmsgpack.pack(stay.token, stay.record, stay.shown_at, stay.outcomes))
end

-- Starts the stay of a draw that has just been shown. Do it before `bind`, which may end it.
local function open_stay(page, shown_at)
  local record = page.taught and page.record:sub(1, page.taught) or bare_record(page)
  save_stay({ root = page.root, token = page.token, record = record, shown_at = shown_at, outcomes = {} })
end

-- Frees some of the stays whose last decision has closed, and says whether there may be more.
local function clear_ended_stays(at_once)
  local over = redis.call('ZRANGE', STAY_ENDS, 0, digits(now), 'BYSCORE', 'LIMIT', 0, at_once)
  in_pieces('HDEL', STAYS, over)
  in_pieces('ZREM', STAY_ENDS, over)
  return #over == at_once
end
