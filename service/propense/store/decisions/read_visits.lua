#!lua flags=no-writes
-- Replies the start and the end of each unit's string, or "" for one that has none.
-- KEYS: the cold map, then those strings.  ARGV: how many bytes of the end are wanted.
local replies, most = {}, tonumber(ARGV[1])
for i = 2, #KEYS do
  local packed = redis.call('GET', KEYS[i]) or cold_visits(KEYS[1], KEYS[i]) or ''
  replies[i - 1] = #packed > most + 8 and packed:sub(1, 8) .. packed:sub(-most) or packed
end
return replies
