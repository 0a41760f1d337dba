#!lua flags=allow-oom
-- Drops a unit's sticky arms, and asks the learner to forget it. Replies 1 if the learner is needed.
-- KEYS: meta, units, unit times, backlog, parts.  ARGV: the backlog's entry, then the unit's digests.
for i = 2, #ARGV do
  redis.call('HDEL', KEYS[2], ARGV[i])
  redis.call('ZREM', KEYS[3], ARGV[i])
end
if redis.call('HEXISTS', KEYS[1], 'born') == 0 or redis.call('EXISTS', KEYS[4], KEYS[5]) == 0 then
  return 0
end
redis.call('RPUSH', KEYS[4], ARGV[1])
return 1
