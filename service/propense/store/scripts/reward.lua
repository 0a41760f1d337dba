#!lua
-- Records each decision's first reward, and corrects the default that its pull was counted at.
-- KEYS: meta, stats, touched, backlog, seeds, then one bucket for each reward.
-- ARGV: (token, the outcome's record) for each reward.
-- Replies for each: what became of it, or {token and head} if it is outside the decision's range.
local born = tonumber(redis.call('HGET', KEYS[1], 'born'))
local credited, late = 0, 0

local function record_reward(bucket, token, outcome)
  local found = redis.call('HMGET', bucket, token, 'r' .. token)
  local record, earlier = found[1], found[2]
  if earlier == outcome then
    return 'recorded'
  elseif closes_at_us(token) <= now then
    late = late + 1
    return redis.call('EXISTS', KEYS[1]) == 1 and 'late' or 'unknown'
  elseif not record then
    return 'unknown'
  end

  local decision, reward = read_decision(token, record), struct.unpack('<d', outcome)
  if reward < decision.reward_low or reward > decision.reward_high then
    return { token_and_head(decision) }
  elseif earlier then
    return 'duplicate'
  end

  redis.call('HSET', bucket, 'r' .. token, outcome)
  -- The log of a deleted experiment still gets its rewards; a successor's arms do not.
  if born and decision.version >= born then
    count(decision, reward)
    credited = credited + 1
  end
  return 'recorded'
end

local replies = {}
for i = 1, #ARGV / 2 do
  replies[i] = record_reward(KEYS[5 + i], ARGV[2 * i - 1], ARGV[2 * i])
end
if credited > 0 then
  save_counts()
  local decisions = redis.call('HGET', KEYS[1], 'decisions')
  redis.call('HSET', KEYS[1], 'rewarded_at', digits(now), 'decisions_then', decisions)
  redis.call('HINCRBY', KEYS[1], 'rewards', credited)
end
if born and late > 0 then
  redis.call('HINCRBY', KEYS[1], 'late', late)
end
return replies
