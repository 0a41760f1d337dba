#!lua
-- Stores decisions that close in one second, and counts those that are not deferred.
-- KEYS: meta, stats, touched, backlog, seeds, units, unit times, shared, shared ends, closing,
--       bucket, then the key of each decision that has one.
-- ARGV: arm limit, second, a count, so many (digest, value) that the decisions share, then for each
--       decision its token, its record, and a text: "k" if it has a key or else "-", followed by
--       the tokens that its key and its unit may give up, as Held.release has them. It may be empty.
-- Replies for each: 1 stored, 0 draw again, or what already has arms, and their summary:
-- {'key', summary}, {'unit', summary}, or {'unseen', summary} if the unit has yet to see them.
local closing, bucket = KEYS[10], KEYS[11]
local first_decision = 4 + 2 * ARGV[3]

local function earlier_arms(page, key, replaces)
  local held = key and redis.call('GET', key)
  -- A decision from before the experiment was deleted and made again no longer binds its key.
  if held and closes_at_us(held) > now and struct.unpack(HEAD, held, 21) >= born then
    if not replaces:find(held:sub(1, 20) .. 'k', 2, true) then
      return { 'key', held }
    end
  end
  if page[1].sticky ~= '' then
    local held, seen = arms_of(page[1].sticky)
    -- Arms that were seen meanwhile must not be copied, so the unit's state is part of the match.
    if held and not replaces:find(held:sub(1, 20) .. (seen and '1' or '0'), 2, true) then
      return { seen and 'unit' or 'unseen', held }
    end
  end
end

-- Each stays until this second has been archived.
local function store_shared()
  for i = 4, first_decision - 1, 2 do
    if redis.call('ZADD', KEYS[9], 'GT', 'CH', ARGV[2] .. '999999', ARGV[i]) == 1 then
      redis.call('HSETNX', KEYS[8], ARGV[i], ARGV[i + 1])
    end
  end
end

local function store(page, key)
  if not page.deferred then
    count_pulls(page)
  end
  if key then
    redis.call('SET', key, summary(page), 'PXAT', digits(math.ceil(page.closes_at_us / 1000)))
  end
  if page[1].sticky ~= '' then
    bind(page, not page.deferred)
  end
end

local replies, any_stored, next_key = {}, false, 12
for i = first_decision, #ARGV, 3 do
  local token, record, replaces = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local page, key = read_page(token, record), nil
  if replaces ~= '' and replaces:sub(1, 1) == 'k' then
    key, next_key = KEYS[next_key], next_key + 1
  end

  local current = page[1].version == live_version and page.closes_at_us > now
  local reply = not current and 0 or earlier_arms(page, key, replaces) or 1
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
