#!lua flags=no-writes
-- How far an experiment has come with the events, leaving out a configuration that is known.
-- KEYS: meta, the waiting units.  ARGV: when the known one was stored, and the most units to list.
local state = redis.call('HMGET', KEYS[1], 'born', 'changed_at', 'events_revision', 'events_through', 'credited_at')
if not state[1] then
  return false
end
local due = redis.call('ZRANGE', KEYS[2], 0, digits(clock_us()), 'BYSCORE', 'LIMIT', 0, ARGV[2])
local numbers = { clock_us(), state[1], state[2], state[3] or 0, state[4] or 0, state[5] or 0 }
return { numbers, due, state[2] ~= ARGV[1] and redis.call('HGET', KEYS[1], 'config') }
