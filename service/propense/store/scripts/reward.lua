#!lua
-- Records each decision's first reward, and corrects the default that its pull was counted at.
-- KEYS: meta, stats, touched, backlog, seeds, then one bucket for each reward.
-- ARGV: (token, the outcome's record) for each reward.
-- Replies for each: what became of it, or {token and head} if it is outside the decision's range.
local state = redis.call('HMGET', KEYS[1], 'born', 'window', 'delays')
local born, window = tonumber(state[1]), tonumber(state[2])
local credited, late = 0, 0

-- Adds a reward's delay to the histogram of the policies' state/delays.py.
local BINS = 64
local delays = state[3] or string.rep('\0', 8 * BINS)
local function note_delay(decided_at)
  local bin = math.floor(2 * math.log(math.max(now - decided_at, 1000) / 1000) / math.log(2))
  local at = 8 * math.min(bin, BINS - 1)
  local count = struct.pack('<d', struct.unpack('<d', delays, at + 1) + 1)
  delays = delays:sub(1, at) .. count .. delays:sub(at + 9)
end

local function record_reward(bucket, token, outcome)
  local found = redis.call('HMGET', bucket, token, 'r' .. token)
  local record, earlier = found[1], found[2]
  if earlier == outcome then
    return 'recorded'
  elseif closes_at_us(token) <= now then
    late = late + 1
    if window and not earlier then
      note_delay(closes_at_us(token) - window)
    end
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
    -- An app may report a miss when it gives up waiting, which says nothing of the others.
    if reward ~= decision.default_reward then
      note_delay(decision.closes_at_us - decision.window_us)
    end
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
if born and credited + late > 0 then
  redis.call('HSET', KEYS[1], 'delays', delays)
end
return replies
