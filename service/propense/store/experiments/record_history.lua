#!lua
-- Appends the running totals to each list that has no sample in its present step, unless nothing
-- has happened since its last.
-- KEYS: meta, stats, touched, seeds, then the lists.
-- ARGV: arms in a sample, the tag of all arms together, then (step in microseconds, samples to keep)
--       for each list.
local state = redis.call(
  'HMGET', KEYS[1], 'born', 'decisions', 'rewards', 'late', 'earned', 'more_pulls', 'charted'
)
if not state[1] then
  return 0
end
local now, most_arms = now_us(), tonumber(ARGV[1])
local totals = struct.pack('<dddd', state[2] or 0, state[3] or 0, state[4] or 0, state[5] or 0)
local IDLE_US = 900e6

local function number_in(packed, at)
  return packed and #packed > at and struct.unpack('<d', packed, at) or 0
end

-- Initial counts and taught rows are no traffic.
local function pulls_of(arm)
  local given = redis.call('HGET', KEYS[4], arm)
  return number_in(redis.call('HGET', KEYS[2], arm), 1) - number_in(given, 1) - number_in(given, 33)
end

-- An arm's pulls in a step are known only if both samples have it. So where not all fit, the same
-- ones are kept, until they fall idle or one of the latest has had more pulls.
local function sampled_arms()
  local latest = redis.call('ZRANGE', KEYS[3], 0, most_arms, 'REV')
  if #latest <= most_arms then
    return latest
  end
  local ranks, arms = {}, {}
  for _, some in ipairs({ cjson.decode(state[7] or '[]'), latest }) do
    for _, arm in ipairs(some) do
      local touched_at = not ranks[arm] and redis.call('ZSCORE', KEYS[3], arm)
      if touched_at then
        local rank = pulls_of(arm) + (some == latest and 0 or 0.5)
        ranks[arm], arms[#arms + 1] = touched_at + IDLE_US > now and rank or -1 / (1 + rank), arm
      end
    end
  end
  table.sort(arms, function(one, other) return ranks[one] > ranks[other] end)
  arms = { unpack(arms, 1, most_arms) }
  redis.call('HSET', KEYS[1], 'charted', cjson.encode(arms))
  return arms
end

local function sample() -- history.Sample
  local all_pulls = struct.pack('<d', (state[2] or 0) + (state[6] or 0))
  local parts = { struct.pack('<d', now), totals, ARGV[2], all_pulls }
  for _, arm in ipairs(sampled_arms()) do
    parts[#parts + 1] = redis.sha1hex(arm):sub(1, 12) .. struct.pack('<d', pulls_of(arm))
  end
  return table.concat(parts)
end

local taken
for i = 5, #KEYS do
  local step, kept, last = ARGV[2 * i - 7], ARGV[2 * i - 6], redis.call('LINDEX', KEYS[i], -1)
  local due = not last or math.floor(struct.unpack('<d', last) / step) < math.floor(now / step)
  if due and not (last and last:sub(9, 40) == totals) then
    taken = taken or sample()
    redis.call('RPUSH', KEYS[i], taken)
    redis.call('LTRIM', KEYS[i], -kept, -1)
  end
end
return 1
