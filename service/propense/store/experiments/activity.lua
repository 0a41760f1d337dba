#!lua flags=no-writes
-- What tells whether an experiment is in trouble.
-- KEYS: meta, closing, the finest history, refusals, lost.
-- ARGV: how many microseconds count as recent, and the length of a full history.
local now = now_us()
local totals = redis.call(
  'HMGET', KEYS[1], 'decisions', 'rewards', 'late', 'decisions_then', 'rewarded_at', 'decisions_at_unit', 'no_room_at',
  'stale_since', 'window_since', 'window_set_at', 'earlier_late', 'earlier_rewards'
)

-- The last sample from before the recent span. Samples are taken only while there is traffic.
local count = redis.call('LLEN', KEYS[3])
local low, high = -1, count
while high - low > 1 do
  local middle = math.floor((low + high) / 2)
  if struct.unpack('<d', redis.call('LINDEX', KEYS[3], middle)) <= now - ARGV[1] then
    low = middle
  else
    high = middle
  end
end
local before = (low >= 0 or count >= tonumber(ARGV[2])) and redis.call('LINDEX', KEYS[3], math.max(low, 0))
return { now, archive_lag_us(KEYS[2]), totals, before, redis.call('HGETALL', KEYS[4]), redis.call('HGETALL', KEYS[5]) }
