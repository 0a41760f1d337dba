#!lua flags=allow-oom
-- Adds to the ids that a unit's record has, and replies them all. They only ever grow, so merges
-- that overlap or are repeated end alike.
-- KEYS: the record.  ARGV: how long it is kept in milliseconds, then the ids.
local ids, known = cjson.decode(redis.call('HGET', KEYS[1], 'ids') or '[]'), {}
for _, id in ipairs(ids) do
  known[id] = true
end
for i = 2, #ARGV do
  ids[#ids + 1] = not known[ARGV[i]] and ARGV[i] or nil
end
local packed = cjson.encode(ids)
redis.call('HSET', KEYS[1], 'ids', packed)
redis.call('PEXPIRE', KEYS[1], ARGV[1])
return packed
