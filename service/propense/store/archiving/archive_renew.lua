#!lua flags=allow-oom
-- Extends the lease, unless another archiver has claimed it since.
-- KEYS: meta.  ARGV: holder, lease in microseconds.  Replies 1 if it is still held.
if redis.call('HGET', KEYS[1], 'holder') ~= ARGV[1] then
  return 0
end
redis.call('HSET', KEYS[1], 'held_until', digits(clock_us() + ARGV[2]))
return 1
