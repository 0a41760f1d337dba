-- Counts pulls and rewards. It is the twin of ArmCounts and Forgetting in the policies' state/,
-- and tests/service/test_forgetting.py holds it to them.

local TOTALS = '<dddddd' -- experiments.Totals
local now = now_us()
local half_lives = redis.call('HMGET', KEYS[1], 'half_life', 'ended_half_lives')
local half_life, ended = tonumber(half_lives[1]) or math.huge, half_lives[2] or ''

-- The half-lives that have passed since a time. Each one counts for the period in which it held.
local function halvings(since)
  local total, up_to, length = 0, now, half_life
  for at = #ended - 15, 1, -16 do
    local ended_at, earlier = struct.unpack('<dd', ended, at)
    if ended_at <= since then
      break
    end
    total, up_to, length = total + math.max(up_to - ended_at, 0) / length, ended_at, earlier
  end
  return total + math.max(up_to - since, 0) / length
end

-- Notes a change to an arm's pulls, reward sum and sum of squares, which counts as of `since`.
local changes = {}
local function tally(arm, pulls, reward, square, since)
  local weight = (half_life < math.huge or ended ~= '') and 2 ^ -halvings(since) or 1
  local change = changes[arm] or { 0, 0, 0, 0, 0 }
  changes[arm] = change
  change[1], change[2] = change[1] + pulls, change[2] + reward
  change[3], change[4] = change[3] + weight * pulls, change[4] + weight * reward
  change[5] = change[5] + weight * square
end

-- Applies the changes to the stats (KEYS[2]), and says whether any arm was new.
local function apply_changes()
  local any_new, stamp = false, digits(now)
  for arm, c in pairs(changes) do
    local packed = redis.call('HGET', KEYS[2], arm)
    -- A reward for an arm that was forgotten has no pull to correct.
    if packed or c[1] > 0 then
      if packed then
        local pulls, sum, recent_pulls, recent_sum, squares, as_of = struct.unpack(TOTALS, packed)
        -- Negative pulls, which rounding or release 0.1 can have left, count as none.
        local kept = recent_pulls > 0 and 2 ^ -halvings(as_of) or 0
        c[1], c[2], c[3] = pulls + c[1], sum + c[2], kept * recent_pulls + c[3]
        c[4], c[5] = kept * recent_sum + c[4], kept * squares + c[5]
      end
      any_new = any_new or not packed
      redis.call('HSET', KEYS[2], arm, struct.pack(TOTALS, c[1], c[2], c[3], c[4], c[5], now))
      redis.call('ZADD', KEYS[3], stamp, arm)
    end
  end
  return any_new
end
