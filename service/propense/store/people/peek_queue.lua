#!lua flags=no-writes
-- KEYS: a shard's meta hash and its queue.  ARGV: a reader's name.
-- Replies the time, and the id of the last entry if that reader has yet to finish with it, or 0.
local cursor = tonumber(redis.call('HGET', KEYS[1], ARGV[1])) or 0
local last = tonumber(redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2]) or 0
return { clock_us(), last > cursor and last or 0 }
