#!lua
-- Stores decisions that close in one second, and counts those that are not deferred.
-- KEYS: those of keys.for_deciding, the bucket, then the key of each decision that has one.
-- ARGV: arm limit, second, a count, so many (digest, value) that the decisions share, then for each
--       decision its token, its record, and a text: "k" if it has a key or else "-", followed by
--       the tokens that its key and its unit may give up, as Held.release has them. It may be empty.
-- Replies for each: 1 stored, 0 draw again, or what already has arms: {'key', summary},
-- {'unit', summary, origin}, or {'unseen', summary, origin} if the unit has yet to see them.
local shared, shared_ends, closing, bucket = KEYS[10], KEYS[13], KEYS[14], KEYS[15]
local first_decision = 4 + 2 * ARGV[3]

local function arms_of_key(key, replaces)
  local held = key and redis.call('GET', key)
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
  -- Arms that were seen meanwhile must not be copied, so the unit's state is part of the match.
  if held and not replaces:find(held.root .. (held.seen and '1' or '0'), 2, true) then
    return { held.seen and 'unit' or 'unseen', held.summary, held.origin }
  end
  -- It repeats arms that the unit no longer has.
  return page.root ~= page.token and not page.joins and 0
end

-- Each stays until this second has been archived.
local function store_shared()
  for i = 4, first_decision - 1, 2 do
    if redis.call('ZADD', shared_ends, 'GT', 'CH', ARGV[2] .. '999999', ARGV[i]) == 1 then
      redis.call('HSETNX', shared, ARGV[i], ARGV[i + 1])
    end
  end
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

local function store(page, key)
  if not page.deferred then
    count_pulls(page)
  end
  if key then
    redis.call('SET', key, summary(page), 'PXAT', digits(math.ceil(page.closes_at_us / 1000)))
    sample_key(key, page.token)
  end
  if page.unit then
    keep_for_unit(page)
  end
end

local replies, any_stored, next_key = {}, false, 16
for i = first_decision, #ARGV, 3 do
  local token, record, replaces = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local page, key = read_page(token, record), nil
  if replaces ~= '' and replaces:sub(1, 1) == 'k' then
    key, next_key = KEYS[next_key], next_key + 1
  end

  local current = page[1].version == live_version and page.closes_at_us > now
  local reply = not current and 0 or arms_of_key(key, replaces) or (page.unit and arms_of_unit(page, replaces)) or 1
  if reply ~= 1 then
    -- This may be a resend of a write that went through.
    reply = redis.call('HEXISTS', bucket, token) == 1 and 1 or reply
  elseif redis.call('HSETNX', bucket, token, record) == 1 then
    store(page, key)
    any_stored = true
  end
  replies[#replies + 1] = reply
end

if any_stored then
  store_shared()
  redis.call('ZADD', closing, ARGV[2], ARGV[2])
  save_counts(ARGV[1])
end
return replies
