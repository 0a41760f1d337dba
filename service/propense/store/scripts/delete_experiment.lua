#!lua flags=allow-oom
-- Stops an experiment and drops what it learned. Its open decisions stay until archived.
-- KEYS: meta, then all that holds learning or history.
-- ARGV: the version that it must be at, or "" for any.  Replies the version it was at, or 0.
local state = redis.call('HMGET', KEYS[1], 'version', 'born')
local live = state[2] and tonumber(state[1]) or 0
if ARGV[1] ~= '' and tonumber(ARGV[1]) ~= live then
  return live
end
redis.call('UNLINK', unpack(KEYS, 2))
redis.call('HDEL', KEYS[1], 'decisions', 'revision', 'rewards', 'late', 'earned', 'decisions_then')
redis.call('HDEL', KEYS[1], 'delays', 'more_pulls', 'taught', 'verdict', 'totals', 'charted')
redis.call('HDEL', KEYS[1], 'config', 'born', 'personal', 'stay_delays', 'withdrawn', 'compares')
redis.call('HDEL', KEYS[1], 'losses', 'losses_logged', 'decisions_at_unit', 'blanks')
return live
