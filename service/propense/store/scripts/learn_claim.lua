#!lua flags=allow-oom
-- If the linear model has a backlog or is due to fade, takes the lease and reads the backlog.
-- KEYS: meta, backlog, linear.  ARGV: holder, lease in microseconds, most bytes, least fade.
local state = redis.call('HMGET', KEYS[1], 'born', 'revision')
local lease = redis.call('HMGET', KEYS[3], 'holder', 'held_until', 'fades_from')
local waiting = redis.call('LLEN', KEYS[2])
local due_to_fade = halvings(tonumber(lease[3]) or now) > tonumber(ARGV[4])
local held_by_another = lease[1] and lease[1] ~= ARGV[1] and tonumber(lease[2]) > now
if not state[1] or held_by_another or (waiting == 0 and not due_to_fade) then
  return false
end

redis.call('HSET', KEYS[3], 'holder', ARGV[1], 'held_until', digits(now + ARGV[2]))
local entries, size = {}, 0
while #entries < math.min(waiting, 2000) and size < tonumber(ARGV[3]) do
  entries[#entries + 1] = redis.call('LINDEX', KEYS[2], #entries)
  size = size + #entries[#entries]
end
return { state[1], state[2] or 0, now, half_lives, waiting - #entries, entries }
