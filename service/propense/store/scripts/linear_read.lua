#!lua flags=no-writes
-- Reads the parts of the linear model that changed after the caller's revision.
-- KEYS: meta, linear, linear changes.  ARGV: the caller's revision, or 0.
local fields = redis.call('ZRANGE', KEYS[3], '(' .. ARGV[1], '+inf', 'BYSCORE')
local values = #fields > 0 and redis.call('HMGET', KEYS[2], unpack(fields)) or {}
return { redis.call('HGET', KEYS[1], 'revision') or 0, fields, values }
