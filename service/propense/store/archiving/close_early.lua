#!lua flags=allow-oom
-- If the experiment has been deleted, ends the reward windows that it has open, by sealing them.
-- KEYS: meta, closing, stubs.
local state = redis.call('HMGET', KEYS[1], 'born', 'closed_early')
local last = redis.call('ZRANGE', KEYS[2], -1, -1)[1]
if state[1] or state[2] or not last then
  return 0
end
local sealed = math.max(now_us(), (last + 1) * 1000000, (outer_stub_us(KEYS[3], -1, math.max) or 0) + 1000000)
redis.call('HSET', KEYS[1], 'sealed', digits(sealed), 'closed_early', 1)
return 1
