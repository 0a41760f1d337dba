#!lua flags=no-writes
-- Reads parts of the models: those named, or else all that changed after the caller's revision.
-- KEYS: meta, parts, changes.  ARGV: the caller's revision or 0, most bytes, any parts' names.
-- Replies with the revision, the names, and the values of as many as fit, with "" for one gone.
local names = #ARGV > 2 and { unpack(ARGV, 3) }
  or redis.call('ZRANGE', KEYS[3], '(' .. ARGV[1], '+inf', 'BYSCORE')
local values, size = {}, 0
while #values < #names and size < tonumber(ARGV[2]) do
  local name = names[#values + 1]
  local field = redis.call('HGET', KEYS[2], 'at:' .. name) or name -- see learn_commit.lua
  values[#values + 1] = redis.call('HGET', KEYS[2], field) or ''
  size = size + #values[#values]
end
return { redis.call('HGET', KEYS[1], 'revision') or 0, names, values }
