#!lua flags=allow-oom
-- Stores some parts of a change that is too large for one call. They count once it is committed.
-- KEYS: meta, parts, staged, stale.
-- ARGV: born, revision, the attempt, "first" or "", a lease in microseconds,
--       then (name, value) for each part.  Replies 1, or nil if the attempt is in vain.
local state = redis.call('HMGET', KEYS[1], 'born', 'revision')
local is_own = redis.call('HGET', KEYS[2], 'staging') == ARGV[3]
if state[1] ~= ARGV[1] or (state[2] or '0') ~= ARGV[2] or not (is_own or ARGV[4] == 'first') then
  return false
end

if not is_own then
  redis.call('SUNIONSTORE', KEYS[4], KEYS[4], KEYS[3])
  redis.call('DEL', KEYS[3])
end
redis.call('HSET', KEYS[2], 'staging', ARGV[3], 'held_until', digits(clock_us() + ARGV[5]))
for i = 6, #ARGV, 2 do
  local field = '@' .. ARGV[3] .. ':' .. ARGV[i]
  redis.call('HSET', KEYS[2], field, ARGV[i + 1])
  redis.call('SADD', KEYS[3], field)
end
return 1
