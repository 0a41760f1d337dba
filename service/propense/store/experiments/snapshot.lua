#!lua flags=no-writes
-- Reads an experiment, leaving out what the caller already has.
-- KEYS: meta, stats, touched.
-- ARGV: when the caller's configuration was stored, when it last read, and how many microseconds
--       ago that was by its own clock (all 0 at first); and 1 if it is only to decide by.
local state = redis.call('HMGET', KEYS[1], 'born', 'version', 'changed_at', 'decisions', 'revision', 'shifted_at', 'needs_no_counts')
if not state[1] then
  return false
end

local changed = state[3] ~= ARGV[1]
  and redis.call('HMGET', KEYS[1], 'config', 'half_life', 'ended_half_lives', 'withdrawn')
-- If the clock has been set back, later changes bear earlier times than the last read.
local now = now_us()
local since = changed and 0 or digits(math.min(ARGV[2], now - ARGV[3]))
local arms = (state[7] == '1' and ARGV[4] == '1') and {} or redis.call('ZRANGE', KEYS[3], since, '+inf', 'BYSCORE')
local packed = {}
for first = 1, #arms, 1000 do
  packed[#packed + 1] =
    redis.call('HMGET', KEYS[2], unpack(arms, first, math.min(first + 999, #arms)))
end
local more_pulls, delays, stay_delays = unpack(redis.call('HMGET', KEYS[1], 'more_pulls', 'delays', 'stay_delays'))
local numbers = { state[2], state[3], state[4] or 0, state[5] or 0, more_pulls or 0, state[6] or 0, state[1] }
return { now, numbers, changed, redis.call('ZCARD', KEYS[3]), arms, packed, { delays, stay_delays } }
