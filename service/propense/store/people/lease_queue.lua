#!lua flags=allow-oom
-- Takes or renews the right to be a reader of the queue.
-- KEYS: its lease.  ARGV: holder, lease in microseconds, and "renew" if it must still be held.
-- Replies a name for this Redis, which is the same each time, or nothing if it is refused.
local holder, held_until = unpack(redis.call('HMGET', KEYS[1], 'holder', 'held_until'))
if holder ~= ARGV[1] and (ARGV[3] == 'renew' or (holder and is_ahead(held_until, ARGV[2]))) then
  return false
end
redis.call('HSET', KEYS[1], 'holder', ARGV[1], 'held_until', digits(clock_us() + ARGV[2]))
redis.call('HSETNX', KEYS[1], 'series', digits(clock_us()))
return redis.call('HGET', KEYS[1], 'series')
