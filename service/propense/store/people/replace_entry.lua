#!lua flags=allow-oom
-- KEYS: a queue.  ARGV: an entry, and what is to stand in its place. Replies 0 if it was not there.
local id = redis.call('ZSCORE', KEYS[1], ARGV[1])
if id then
  redis.call('ZREM', KEYS[1], ARGV[1])
  redis.call('ZADD', KEYS[1], id, ARGV[2])
end
return id and 1 or 0
