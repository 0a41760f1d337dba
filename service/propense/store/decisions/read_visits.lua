#!lua flags=no-writes
-- Replies the start and the end of each unit's string in KEYS, or "" for one that has none.
-- ARGV: how many bytes of the end are wanted.
local replies, most = {}, tonumber(ARGV[1])
for i, visits in ipairs(KEYS) do
  local packed = redis.call('GET', visits) or ''
  replies[i] = #packed > most + 8 and packed:sub(1, 8) .. packed:sub(-most) or packed
end
return replies
