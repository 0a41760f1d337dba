#!lua flags=allow-oom
-- Takes the archiver's lease, and seals the present: what has closed by now can no longer change.
-- KEYS: meta, closing.  ARGV: holder, lease in microseconds, most buckets to list.
local LONGEST_WAIT = 3600e6 -- for events to be credited
local now = now_us()
local state = redis.call('HMGET', KEYS[1], 'holder', 'held_until', 'archived', 'series', 'credited_at', 'sealed')
if state[5] then -- An event that has been acknowledged must still find its decision.
  now = math.max(math.min(now, state[5]), now - LONGEST_WAIT, state[6] or 0)
end
-- Without a series, another archiver has just finished with a deleted experiment.
if not state[4] or (state[1] and state[1] ~= ARGV[1] and is_ahead(state[2], ARGV[2])) then
  return false
end

redis.call('HSET', KEYS[1], 'holder', ARGV[1], 'held_until', digits(clock_us() + ARGV[2]))
redis.call('HSET', KEYS[1], 'sealed', digits(now))
local second = digits(math.floor(now / 1000000))
local seconds = redis.call('ZRANGE', KEYS[2], 0, second, 'BYSCORE', 'LIMIT', 0, ARGV[3])
return { state[4], state[3] or 0, now, seconds, redis.call('HEXISTS', KEYS[1], 'closed_early') }
