#!lua flags=allow-oom
-- Frees some of the sticky units whose time is up. Replies 1 if there may be more.
-- KEYS: meta, units, unit times.
local AT_ONCE = 1000
local cutoff = now_us() - (tonumber(redis.call('HGET', KEYS[1], 'sticky_for')) or 0)
local over = redis.call('ZRANGE', KEYS[3], 0, digits(math.max(cutoff, 0)), 'BYSCORE', 'LIMIT', 0, AT_ONCE)
in_pieces('HDEL', KEYS[2], over)
in_pieces('ZREM', KEYS[3], over)
return #over == AT_ONCE and 1 or 0
