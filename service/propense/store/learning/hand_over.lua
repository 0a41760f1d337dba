#!lua flags=allow-oom
-- Gives a learner's lease on an experiment to another.
-- KEYS: meta, parts.  ARGV: the holder, the successor, a lease in microseconds.
if redis.call('HGET', KEYS[2], 'holder') == ARGV[1] then
  redis.call('HSET', KEYS[2], 'holder', ARGV[2], 'held_until', digits(clock_us() + ARGV[3]))
end
return 1
