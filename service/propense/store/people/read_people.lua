#!lua flags=no-writes
-- Replies the ids and the habits of each record in KEYS.
local replies = {}
for i, record in ipairs(KEYS) do
  replies[i] = redis.call('HMGET', record, 'ids', 'habits')
end
return replies
