#!lua flags=allow-oom
-- Replaces the experiment's shift, unless the caller has missed a change. Either way `shifted_at`
-- then differs from the caller's, so it reads the shift that stands.
-- KEYS: meta, shift.
-- ARGV: the caller's `changed_at` and `shifted_at`, then (arm, packed sums) for each arm.
local state = redis.call('HMGET', KEYS[1], 'born', 'changed_at', 'shifted_at')
if state[1] and state[2] == ARGV[1] and (state[3] or '0') == ARGV[2] then
  redis.call('UNLINK', KEYS[2])
  local sums = {}
  for i = 3, #ARGV do
    sums[i - 2] = ARGV[i]
  end
  in_pieces('HSET', KEYS[2], sums)
  redis.call('HSET', KEYS[1], 'shifted_at', digits(math.max(now_us(), ARGV[2] + 1)))
end
return 1
