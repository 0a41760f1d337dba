#!lua flags=no-writes
-- Replies whether each hash in KEYS has the field that stands at its place in ARGV.
local replies = {}
for i, hash in ipairs(KEYS) do
  replies[i] = redis.call('HEXISTS', hash, ARGV[i])
end
return replies
