#!lua flags=no-writes
-- What tells whether an experiment is in trouble.
-- KEYS: meta, closing, the finest history, refusals.
local totals =
  redis.call('HMGET', KEYS[1], 'decisions', 'rewards', 'late', 'decisions_then', 'rewarded_at')
local oldest, refusals = redis.call('LINDEX', KEYS[3], 0), redis.call('HGETALL', KEYS[4])
return { now_us(), archive_lag_us(KEYS[2]), totals, oldest, refusals }
