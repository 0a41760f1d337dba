#!lua flags=no-writes
-- The changes that follow a revision.  KEYS: those of keys.catalogue.  ARGV: it, and the most bytes.
-- Replies nothing if there is no such catalogue. Otherwise its first revision, its last, the one
-- through which changes have been dropped, and some of the changes.
local state = redis.call('HMGET', KEYS[1], 'born', 'revision', 'dropped')
if not state[1] then
  return false
end
local changes, size, after = {}, 0, ARGV[1]
while size < tonumber(ARGV[2]) and #changes < 100 and tonumber(after) < tonumber(state[2]) do
  local change = redis.call('ZRANGE', KEYS[3], '(' .. after, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not change then
    break
  end
  changes[#changes + 1], size, after = change, size + #change, digits(struct.unpack('<d', change))
end
return { { state[1], state[2], state[3] or 0 }, changes }
