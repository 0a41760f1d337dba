#!lua
-- Stores decisions that close in one second, and counts each pull at the default reward.
-- KEYS: meta, stats, touched, backlog, seeds, closing, bucket, then the sticky key of each
--       decision that has one.
-- ARGV: second, arm limit, offer count, (digest, record) for each offer, then for each decision its
--       token, its record, and "" if it has no key, or else a token that the key may give up.
-- Replies for each: 1 stored, 0 draw again, or the token and head of the key's open decision.
local meta, closing, bucket = KEYS[1], KEYS[6], KEYS[7]
local first_decision = 4 + 2 * ARGV[3]
local offers = {}
for i = 4, first_decision - 1, 2 do
  offers[ARGV[i]] = ARGV[i + 1]
end

local state = redis.call('HMGET', meta, 'version', 'born')
local born = tonumber(state[2])
local live_version = born and tonumber(state[1])

-- A decision from before the experiment was deleted and made again no longer binds its key.
local function open_decision(sticky)
  local held = redis.call('GET', sticky)
  return held and closes_at_us(held) > now and struct.unpack(HEAD, held, 21) >= born and held
end

local replies, stored, next_sticky = {}, 0, 8
for i = first_decision, #ARGV, 3 do
  local token, record, replaces = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local decision, sticky = read_decision(token, record), nil
  if replaces ~= '' then
    sticky, next_sticky = KEYS[next_sticky], next_sticky + 1
  end

  local reply = 1
  local current = decision.version == live_version and decision.closes_at_us > now
  local held = current and sticky and open_decision(sticky)
  if not current then
    -- This may be a resend of a write that went through before things changed.
    reply = redis.call('HEXISTS', bucket, token)
  elseif held and held:sub(1, 20) ~= replaces and held:sub(1, 20) ~= token then
    reply = redis.call('HEXISTS', bucket, token) == 1 and 1 or held
  elseif redis.call('HSETNX', bucket, token, record) == 1 then
    stored = stored + 1
    count(decision)
    if offers[decision.offer] then
      redis.call('HSETNX', bucket, decision.offer, offers[decision.offer])
      offers[decision.offer] = nil
    end
    if sticky then
      local expiry = digits(math.ceil(decision.closes_at_us / 1000))
      redis.call('SET', sticky, token_and_head(decision), 'PXAT', expiry)
    end
  end
  replies[#replies + 1] = reply
end

if stored > 0 then
  redis.call('ZADD', closing, ARGV[1], ARGV[1])
  redis.call('HINCRBY', meta, 'decisions', stored)
  -- Refusing a new arm once it has been drawn would make the propensities untrue, so old ones go.
  if save_counts() then
    for _ = 1, redis.call('ZCARD', KEYS[3]) - ARGV[2] do
      local arm = redis.call('ZPOPMIN', KEYS[3])[1]
      redis.call('HDEL', KEYS[2], arm)
      redis.call('HDEL', KEYS[5], arm)
    end
  end
end
return replies
