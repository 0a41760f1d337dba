#!lua flags=no-writes
-- What tells whether an experiment is in trouble.
-- KEYS: meta, closing, the finest history.
local totals =
  redis.call('HMGET', KEYS[1], 'decisions', 'rewards', 'late', 'decisions_then', 'rewarded_at')
return { now_us(), archive_lag_us(KEYS[2]), totals, redis.call('LINDEX', KEYS[3], 0) }
