#!lua flags=allow-oom
-- Adds an entry after all the others, even if the clock has been set back.
-- KEYS: the audit trail.  ARGV: how many to keep, the entry, and its time unless that is now.
local newest = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2]
local at = math.max(tonumber(ARGV[3]) or clock_us(), (tonumber(newest) or 0) + 1)
redis.call('ZADD', KEYS[1], 'NX', digits(at), ARGV[2])
return redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -ARGV[1] - 1)
