#!lua flags=allow-oom
-- Asks the learner to forget a unit. Replies 1 if the learner is needed.
-- KEYS: meta, backlog, parts.  ARGV: the backlog's entry.
if redis.call('HEXISTS', KEYS[1], 'born') == 0 or redis.call('EXISTS', KEYS[2], KEYS[3]) == 0 then
  return 0
end
redis.call('RPUSH', KEYS[2], ARGV[1])
return 1
