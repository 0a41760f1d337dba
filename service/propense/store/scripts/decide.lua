#!lua
-- Stores decisions that close in one second, and counts each pull at the default reward.
-- KEYS: meta, stats, touched, lessons, closing, bucket, then one sticky key for each keyed decision.
-- ARGV: second, arm limit, slate count, (field, document) for each slate,
--       then (token, record, token that the key may replace) for each decision.
-- Replies for each: 1 stored, 0 draw again, or the token and head of the key's open decision.
local meta, stats, touched, closing, bucket = KEYS[1], KEYS[2], KEYS[3], KEYS[5], KEYS[6]
local first_decision = 4 + 2 * ARGV[3]
local slates = {}
for i = 4, first_decision - 1, 2 do
  slates[ARGV[i]] = ARGV[i + 1]
end

local now = now_us()
local state = redis.call('HMGET', meta, 'version', 'born')
local born = tonumber(state[2])
local live_version = born and tonumber(state[1])

-- A decision from before the experiment was deleted and made again no longer binds its key.
local function open_decision(sticky)
  local held = redis.call('GET', sticky)
  return held and closes_at_us(held) > now and struct.unpack('<I4', held, 21) >= born and held
end

local replies, changes, lessons, stored, earned, next_sticky = {}, {}, {}, 0, 0, 7
for i = first_decision, #ARGV, 3 do
  local token, record = ARGV[i], ARGV[i + 1]
  local version, _, _, _, default_reward, _, arm, body = struct.unpack(HEAD, record)
  local slate, key_length = struct.unpack(BODY, record, body)
  local sticky
  if key_length > 0 then
    sticky, next_sticky = KEYS[next_sticky], next_sticky + 1
  end

  local reply = 1
  local current = version == live_version and closes_at_us(token) > now
  local held = current and sticky and open_decision(sticky)
  if not current then
    -- This may be a resend of a write that went through before things changed.
    reply = redis.call('HEXISTS', bucket, token)
  elseif held and held:sub(1, 20) ~= ARGV[i + 2] and held:sub(1, 20) ~= token then
    reply = redis.call('HEXISTS', bucket, token) == 1 and 1 or held
  elseif redis.call('HSETNX', bucket, token, record) == 1 then
    stored, earned = stored + 1, earned + default_reward
    tally(changes, arm, 1, default_reward, default_reward ^ 2, 1)
    add_lesson(lessons, token, record, body)
    if slates[slate] then
      redis.call('HSETNX', bucket, slate, slates[slate])
      slates[slate] = nil
    end
    if sticky then
      local expiry = digits(math.ceil(closes_at_us(token) / 1000))
      redis.call('SET', sticky, token .. record:sub(1, body - 1), 'PXAT', expiry)
    end
  end
  replies[#replies + 1] = reply
end

if stored > 0 then
  redis.call('ZADD', closing, ARGV[1], ARGV[1])
  push_lessons(KEYS[4], lessons)
  redis.call('HINCRBY', meta, 'decisions', stored)
  add_earned(earned)
  -- Refusing a new arm once it has been drawn would make the logged odds untrue, so old ones go.
  if add_to_stats(stats, touched, changes, now) then
    for _ = 1, redis.call('ZCARD', touched) - ARGV[2] do
      redis.call('HDEL', stats, redis.call('ZPOPMIN', touched)[1])
    end
  end
end
return replies
