#!lua
-- Records each decision's first reward, and corrects the default that its pull was counted at.
-- KEYS: meta, stats, touched, lessons, then one bucket for each reward.
-- ARGV: (token, packed reward) for each reward.
-- Replies for each: its outcome, or {head} if it lies outside the decision's range.
local now = now_us()
local born = tonumber(redis.call('HGET', KEYS[1], 'born'))
local half_life = half_life_us()
local changes, lessons = {}, {}
local credited, earned, late = 0, 0, 0

local function record_reward(bucket, token, packed)
  local found = redis.call('HMGET', bucket, token, 'r' .. token)
  local record, earlier = found[1], found[2]
  if earlier == packed then
    return 'recorded'
  elseif closes_at_us(token) <= now then
    late = late + 1
    return redis.call('EXISTS', KEYS[1]) == 1 and 'late' or 'unknown'
  elseif not record then
    return 'unknown'
  end

  local version, _, low, high, default_reward, window, arm, body = struct.unpack(HEAD, record)
  local reward = struct.unpack('<d', packed)
  if reward < low or reward > high then
    return { record:sub(1, body - 1) }
  elseif earlier then
    return 'duplicate'
  end

  redis.call('HSET', bucket, 'r' .. token, packed)
  -- The log of a deleted experiment still gets its rewards; a successor's arms do not.
  if born and version >= born then
    local weight = 2 ^ (math.min(closes_at_us(token) - window - now, 0) / half_life)
    tally(changes, arm, 0, reward - default_reward, reward ^ 2 - default_reward ^ 2, weight)
    add_lesson(lessons, token, record, body, reward)
    credited, earned = credited + 1, earned + reward - default_reward
  end
  return 'recorded'
end

local replies = {}
for i = 1, #ARGV / 2 do
  replies[i] = record_reward(KEYS[4 + i], ARGV[2 * i - 1], ARGV[2 * i])
end
add_to_stats(KEYS[2], KEYS[3], changes, now)
push_lessons(KEYS[4], lessons)
if credited > 0 then
  local decisions = redis.call('HGET', KEYS[1], 'decisions')
  redis.call('HSET', KEYS[1], 'rewarded_at', digits(now), 'decisions_then', decisions)
  redis.call('HINCRBY', KEYS[1], 'rewards', credited)
  add_earned(earned)
end
if born and late > 0 then
  redis.call('HINCRBY', KEYS[1], 'late', late)
end
return replies
