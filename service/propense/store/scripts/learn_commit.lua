#!lua flags=allow-oom
-- Stores the model and removes the entries that it has learned, in one step. It applies only on
-- top of the revision that the learner started from, so nothing is learned twice.
-- KEYS: meta, backlog, linear, linear changes.
-- ARGV: born, revision, entries learned, the time from which to fade or "",
--       then (field, value) for each changed part, with "" for one that is gone.
-- Replies with the new revision, or nil.
local state = redis.call('HMGET', KEYS[1], 'born', 'revision')
if state[1] ~= ARGV[1] or (state[2] or '0') ~= ARGV[2] then
  return false
end

-- A time, so that a number that a failover lost is not given out again.
local revision = digits(math.max(now_us(), ARGV[2] + 1))
for i = 5, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    redis.call('HDEL', KEYS[3], ARGV[i])
    redis.call('ZREM', KEYS[4], ARGV[i])
  else
    redis.call('HSET', KEYS[3], ARGV[i], ARGV[i + 1])
    redis.call('ZADD', KEYS[4], revision, ARGV[i])
  end
end
redis.call('HSET', KEYS[3], 'fades_from', ARGV[4])
redis.call('LTRIM', KEYS[2], ARGV[3], -1)
redis.call('HSET', KEYS[1], 'revision', revision)
return revision
