#!lua flags=allow-oom
-- Drops the oldest changes, whose items have since been changed again or copied.
-- KEYS: those of keys.catalogue.
-- ARGV: the revision through which they had been dropped, the one through which they are now, and
--       how many rows those have.
if (redis.call('HGET', KEYS[1], 'dropped') or '0') == ARGV[1] and redis.call('EXISTS', KEYS[1]) == 1 then
  redis.call('ZREMRANGEBYSCORE', KEYS[3], 0, ARGV[2])
  redis.call('HSET', KEYS[1], 'dropped', ARGV[2])
  redis.call('HINCRBY', KEYS[1], 'rows', '-' .. ARGV[3])
end
return 1
