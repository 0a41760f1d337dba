#!lua flags=allow-oom
-- Moves a reader's cursor, and frees the entries that both readers have finished with.
-- KEYS: a shard's meta hash and its queue.  ARGV: the reader's name, the id that it has reached.
if (tonumber(redis.call('HGET', KEYS[1], ARGV[1])) or 0) < tonumber(ARGV[2]) then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
end
local credited, logged = unpack(redis.call('HMGET', KEYS[1], 'credited', 'logged'))
return redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, digits(math.min(credited or 0, logged or 0)))
