#!lua flags=allow-oom
-- If the models have a backlog, or are due to fade or be fitted, takes the lease and reads it.
-- KEYS: meta, backlog, parts, examples.
-- ARGV: holder, lease in microseconds, most bytes, least fade.
local state = redis.call('HMGET', KEYS[1], 'born', 'revision')
local lease =
  redis.call('HMGET', KEYS[3], 'holder', 'held_until', 'fades_from', 'due_at', 'wanted_at')
local waiting = redis.call('LLEN', KEYS[2])
local is_due = halvings(tonumber(lease[3]) or now) > tonumber(ARGV[4])
  or (tonumber(lease[4]) or math.huge) <= now
local was_another = lease[1] and lease[1] ~= ARGV[1]
if not state[1] or (waiting == 0 and not is_due) or (was_another and is_ahead(lease[2], ARGV[2])) then
  return false
end
-- Examples are slow to load, so the learner that has them gets a lease's time to come back.
if was_another and redis.call('EXISTS', KEYS[4]) == 1 then
  redis.call('HSETNX', KEYS[3], 'wanted_at', digits(clock_us()))
  if not lease[5] or is_ahead(lease[5] + ARGV[2], ARGV[2]) then
    return false
  end
end

redis.call('HSET', KEYS[3], 'holder', ARGV[1], 'held_until', digits(clock_us() + ARGV[2]))
redis.call('HDEL', KEYS[3], 'wanted_at')
local entries, size = {}, 0
while #entries < math.min(waiting, 2000) and size < tonumber(ARGV[3]) do
  entries[#entries + 1] = redis.call('LINDEX', KEYS[2], #entries)
  size = size + #entries[#entries]
end
local numbers = { state[1], state[2] or 0, now }
return { numbers, { settings[1], settings[2] }, waiting - #entries, entries }
