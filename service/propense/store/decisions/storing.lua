-- The steps of decide.lua, which has its KEYS and ARGV. It follows stubs.lua, units.lua,
-- key_sample.lua, visits.lua, caps.lua and standing.lua.

local UNIT_COST = 600 -- about what Redis takes to keep a sticky unit
local shared, shared_ends, closing, cold, unmoved, bucket, added_bytes, added_window, last_closing
at_start(function()
  shared, shared_ends, closing, cold, unmoved = KEYS[10], KEYS[13], KEYS[14], KEYS[16], KEYS[18]
  bucket, added_bytes, last_closing = KEYS[DECIDING_KEYS + 1], 0, 0
end)

local function arms_of_key(key, replaces)
  local held = key and (redis.call('GET', key) or cold_summary(key))
  -- A decision from before the experiment was deleted and made again no longer binds its key.
  if held and closes_at_us(held) > now and struct.unpack(HEAD, held, 21) >= born then
    return not replaces:find(held:sub(1, 20) .. 'k', 2, true) and { 'key', held }
  end
end

-- Why a sticky page cannot be stored, if it cannot. It sets the page's `held` and `joins`.
local function arms_of_unit(page, replaces)
  page.held = stored_binding(page.unit)
  local held = is_binding(page.unit, page.held) and page.held
  page.joins = held and held.root == page.root
  -- `replaces` names the arms that the worker knew of, and whether they had been seen. Both must
  -- still hold, since arms that the unit has seen meanwhile must not be copied.
  if held and not replaces:find(held.root .. (held.seen and '1' or '0'), 2, true) then
    return { held.seen and 'unit' or 'unseen', held.summary, held.origin }
  end
  -- A page that repeats arms which the unit no longer has is drawn again.
  return page.root ~= page.token and not page.joins and 0
end

-- Stores the offers and long vectors. Each is kept until these decisions have left Redis.
local function store_shared()
  local at, digest, value = 1, nil, nil
  while at <= #ARGV[3] do
    digest, value, at = struct.unpack('<c13I4c0', ARGV[3], at)
    if redis.call('ZADD', shared_ends, 'GT', 'CH', digits(last_closing), digest) == 1 then
      added_bytes = added_bytes + #value * redis.call('HSETNX', shared, digest, value)
    end
  end
end

-- The experiment's `held` is the sum of its buckets' sizes, until the archiver frees them.
local function count_bytes()
  local added = digits(added_bytes)
  redis.call('HINCRBY', KEYS[1], 'held', added)
  if redis.call('HINCRBY', bucket, BUCKET_SIZE, added) == added_bytes then
    redis.call('ZADD', closing, ARGV[2], ARGV[2])
  end
  redis.call('ZADD', unmoved, digits(ARGV[2] * 1e6 - added_window), ARGV[2] .. ' ' .. digits(added_window))
end

local function keep_for_unit(page)
  local held = page.held
  if page.joins and (held.seen or (page.deferred and page.source == 'repeat')) then
    -- The unit's time runs from the draw, so it is not bound again.
    held.open_until = math.max(held.open_until, page.closes_at_us)
    return save_binding(page.unit, held)
  elseif page.source == 'drawn' and not page.deferred then
    open_stay(page, page.decided_at)
  end
  bind(page, not page.deferred, held)
end

local function store(page, key, visits, holdout_place)
  added_bytes = added_bytes + #page.record + DECISION_COST + (key and KEY_COST or 0)
  added_window, last_closing = page[1].window_us, math.max(last_closing, page.closes_at_us)
  if not page.deferred then
    count_pulls(page)
    stand_draw(page)
  end
  if key then
    redis.call('SET', key, summary(page), 'PXAT', digits(math.ceil(page.closes_at_us / 1000)))
    sample_key(key, page.token)
    cold_remove(cold, key)
  end
  count_against_caps(page)
  if visits then
    note_visit(visits, cold, page, holdout_place)
  end
  if page.unit then
    keep_for_unit(page)
  end
end
