#!lua flags=allow-oom
-- Replaces an open decision's record by one without its unit, and frees its key.
-- KEYS: meta, the bucket, and its key if it has one.  ARGV: the token, the new record.
if redis.call('HEXISTS', KEYS[2], ARGV[1]) == 0 then
  return 0
end
redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
if KEYS[3] and redis.call('GETRANGE', KEYS[3], 0, #ARGV[1] - 1) == ARGV[1] then
  redis.call('DEL', KEYS[3])
end
-- An archiver may have read the earlier record. Without its lease, it publishes nothing.
if struct.unpack('>I8', ARGV[1]) <= (tonumber(redis.call('HGET', KEYS[1], 'sealed')) or 0) then
  redis.call('HDEL', KEYS[1], 'holder', 'held_until')
end
return 1
