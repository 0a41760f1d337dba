#!lua flags=allow-oom
-- Frees the buckets that are wholly in the log, and gives up the lease.
-- KEYS: meta, closing, catalogues, catalogue ends, then the buckets.
-- ARGV: holder, archived through, the buckets' seconds.
if redis.call('HGET', KEYS[1], 'holder') ~= ARGV[1] then
  return 0
end
for i = 5, #KEYS do
  redis.call('UNLINK', KEYS[i])
  redis.call('ZREM', KEYS[2], ARGV[i - 2])
end
for _, digest in ipairs(redis.call('ZRANGE', KEYS[4], 0, ARGV[2], 'BYSCORE')) do
  redis.call('HDEL', KEYS[3], digest)
  redis.call('ZREM', KEYS[4], digest)
end
redis.call('HSET', KEYS[1], 'archived', ARGV[2])
redis.call('HDEL', KEYS[1], 'holder', 'held_until')
return 1
