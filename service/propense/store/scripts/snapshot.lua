#!lua flags=no-writes
-- Reads an experiment, leaving out what the caller already has.
-- KEYS: meta, stats, touched.
-- ARGV: when the caller's configuration was stored, and when it last read (both 0 at first).
local state = redis.call('HMGET', KEYS[1], 'version', 'born', 'decisions', 'changed_at', 'revision')
if not state[2] then
  return false
end

local unchanged = state[4] == ARGV[1]
local config = not unchanged and redis.call('HGET', KEYS[1], 'config')
local arms = redis.call('ZRANGE', KEYS[3], unchanged and ARGV[2] or 0, '+inf', 'BYSCORE')
local packed = {}
for first = 1, #arms, 1000 do
  local some = redis.call('HMGET', KEYS[2], unpack(arms, first, math.min(first + 999, #arms)))
  packed[#packed + 1] = table.concat(some)
end
local arm_count = redis.call('ZCARD', KEYS[3])
local totals, revision = table.concat(packed), state[5] or 0
return { now_us(), state[1], state[4], state[3] or 0, revision, config, arm_count, arms, totals }
