#!lua flags=allow-oom
-- Stores a piece of an experiment's retrievers, or makes the latest the ones in use.
-- KEYS: meta, the retrievers.  ARGV: a field and its value, then any fields to delete.
-- Replies 0 if the experiment has been deleted.
if redis.call('HEXISTS', KEYS[1], 'born') == 0 then
  return 0
end
redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
in_pieces('HDEL', KEYS[2], { unpack(ARGV, 3) })
return 1
