#!lua flags=allow-oom
-- Stops an experiment and drops what it learned. Its open decisions stay until archived.
-- KEYS: meta, the outbox, then all that holds learning or history.
-- ARGV: the version that it must be at, or "" for any; its audit entry.
-- Replies the version it was at, or 0.
local state = redis.call('HMGET', KEYS[1], 'version', 'born', 'deleted_by')
if state[3] == ARGV[2]:sub(1, 16) then -- a resend
  return tonumber(state[1])
end
local live = state[2] and tonumber(state[1]) or 0
if live == 0 or (ARGV[1] ~= '' and tonumber(ARGV[1]) ~= live) then
  return live
end
redis.call('ZADD', KEYS[2], digits(now_us()), ARGV[2])
redis.call('HSET', KEYS[1], 'deleted_by', ARGV[2]:sub(1, 16))
redis.call('UNLINK', unpack(KEYS, 3))
redis.call('HDEL', KEYS[1], 'decisions', 'revision', 'rewards', 'late', 'earned', 'decisions_then')
redis.call('HDEL', KEYS[1], 'delays', 'more_pulls', 'taught', 'verdict', 'totals', 'charted')
redis.call('HDEL', KEYS[1], 'config', 'born', 'personal', 'stay_delays', 'withdrawn', 'compares')
redis.call('HDEL', KEYS[1], 'losses', 'losses_logged', 'decisions_at_unit', 'blanks', 'no_room_at')
redis.call('HDEL', KEYS[1], 'shifted_at', 'stale_since', 'credited_at', 'count_caps', 'cap_counts')
redis.call('HDEL', KEYS[1], 'window_since', 'window_set_at', 'earlier_late', 'earlier_rewards')
return live
