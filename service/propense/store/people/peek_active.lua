#!lua flags=allow-oom
-- Drops a shard's active units whose records have expired. Replies how many it has, when the latest
-- had an event, and how many have been erased.
-- KEYS: the shard's meta hash, and its active units.  ARGV: how long events are kept.
redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, digits(clock_us() - ARGV[1]))
local latest = redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2]
return { redis.call('ZCARD', KEYS[2]), tonumber(latest) or 0, tonumber(redis.call('HGET', KEYS[1], 'erasures')) or 0 }
