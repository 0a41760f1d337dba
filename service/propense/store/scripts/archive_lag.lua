#!lua flags=no-writes
-- Microseconds for which closed decisions have waited, to within a second; 0 if none wait.
-- KEYS: meta, closing.
local oldest = redis.call('ZRANGE', KEYS[2], 0, 0)[1]
if not oldest then
  return 0
end
local archived = tonumber(redis.call('HGET', KEYS[1], 'archived')) or 0
return math.max(0, now_us() - math.max(oldest * 1000000, archived))
