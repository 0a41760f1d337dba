#!lua flags=no-writes
-- Replies whether open decisions have some fields.  KEYS: the stubs, then a bucket for each field.
-- ARGV: the fields' names.
local replies = {}
for i, name in ipairs(ARGV) do
  local has_it = redis.call('HEXISTS', KEYS[i + 1], name) == 1
  local packed = not has_it and packed_get(KEYS[1], name:sub(2, TOKEN_BYTES + 1))
  replies[i] = (has_it or packed and stub_field({ cmsgpack.unpack(packed) }, name)) and 1 or 0
end
return replies
