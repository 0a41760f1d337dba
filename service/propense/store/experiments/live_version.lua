#!lua flags=no-writes
-- Reads the live version in one step, so that a deletion cannot come between its number and itself.
-- KEYS: meta, versions.
-- Replies its number and its entry, or nothing if there is no such experiment.
local number, born = unpack(redis.call('HMGET', KEYS[1], 'version', 'born'))
return born and {number, redis.call('HGET', KEYS[2], number)}
