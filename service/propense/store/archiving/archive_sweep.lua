#!lua flags=allow-oom
-- Frees some of what only archived decisions shared. Replies 1 if there may be more.
-- KEYS: meta, shared, shared ends.
local AT_ONCE = 1000
local archived = redis.call('HGET', KEYS[1], 'archived') or 0
local unused = redis.call('ZRANGE', KEYS[3], 0, archived, 'BYSCORE', 'LIMIT', 0, AT_ONCE)
in_pieces('HDEL', KEYS[2], unused)
in_pieces('ZREM', KEYS[3], unused)
return #unused == AT_ONCE and 1 or 0
