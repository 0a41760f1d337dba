#!lua flags=no-writes
-- Replies the token of each key's open decision.  KEYS: the cold map, then those keys.
local replies = redis.call('MGET', unpack(KEYS, 2))
for i, held in ipairs(replies) do
  local token = held or cold_get(KEYS[1], KEYS[i + 1])
  replies[i] = token and (held or position_of(token) > clock_us()) and token:sub(1, TOKEN_BYTES) or false
end
return replies
