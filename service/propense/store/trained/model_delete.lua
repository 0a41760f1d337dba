#!lua flags=allow-oom
-- Deletes a model. Replies 1 if there was one.
-- KEYS: the model, its file, its outbox.  ARGV: the audit entry.
if redis.call('UNLINK', KEYS[1], KEYS[2]) > 0 then
  redis.call('ZADD', KEYS[3], digits(clock_us()), ARGV[1])
end
return redis.call('ZSCORE', KEYS[3], ARGV[1]) and 1 or 0
