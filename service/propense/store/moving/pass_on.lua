#!lua flags=allow-oom
-- Moves the first of the recalls to the learner's backlog, with their whole records.
-- KEYS: meta, recalls, backlog.
-- ARGV: the archiver that holds the lease, the experiment's first version when it read them, how
--       many had been passed on before them, how many it read, and then the backlog's new entries.
-- Replies 0 if either has changed since. A resend does nothing.
local holder, born, before = unpack(redis.call('HMGET', KEYS[1], 'holder', 'born', 'recalled'))
if holder ~= ARGV[1] or born ~= ARGV[2] or (before or '0') ~= ARGV[3] then
  return 0
end
redis.call('HINCRBY', KEYS[1], 'recalled', ARGV[4])
redis.call('LTRIM', KEYS[2], ARGV[4], -1)
if #ARGV > 4 then
  in_pieces('RPUSH', KEYS[3], { unpack(ARGV, 5) })
  redis.call('HSETNX', KEYS[1], 'stale_since', digits(now_us()))
end
return 1
