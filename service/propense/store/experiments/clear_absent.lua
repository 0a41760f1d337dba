#!lua flags=allow-oom
-- Clears those of the named arms that are still old, and lists arms that are old.
-- KEYS: meta, stats, touched, backlog, seeds, linear, shift.
-- ARGV: age in microseconds, most to list, arms.
local cutoff = now_us() - ARGV[1]
local cleared = {}
for i = 3, #ARGV do
  local touched_at = tonumber(redis.call('ZSCORE', KEYS[3], ARGV[i]))
  if touched_at and touched_at <= cutoff then
    redis.call('HDEL', KEYS[2], ARGV[i])
    redis.call('ZREM', KEYS[3], ARGV[i])
    redis.call('HDEL', KEYS[5], ARGV[i])
    if redis.call('HDEL', KEYS[7], ARGV[i]) == 1 then
      redis.call('HINCRBY', KEYS[1], 'shifted_at', 1)
    end
    cleared[#cleared + 1] = ARGV[i]
  end
end
if #cleared > 0 and redis.call('EXISTS', KEYS[6]) == 1 then
  redis.call('RPUSH', KEYS[4], 'X' .. cjson.encode(cleared))
end
return redis.call('ZRANGE', KEYS[3], 0, digits(cutoff), 'BYSCORE', 'LIMIT', 0, ARGV[2])
