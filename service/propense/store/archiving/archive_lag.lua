#!lua flags=no-writes
-- KEYS: meta, closing.  Replies -1 for an experiment that was deleted and has nothing left to log,
-- and at least 1 if there are losses to log.
local state = redis.call('HMGET', KEYS[1], 'version', 'born', 'losses', 'losses_logged')
if state[1] and not state[2] and redis.call('EXISTS', KEYS[2]) == 0 then
  return -1
end
return math.max(archive_lag_us(KEYS[2]), state[3] ~= state[4] and 1 or 0)
