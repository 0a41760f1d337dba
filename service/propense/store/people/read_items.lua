#!lua flags=no-writes
-- Replies for each record in KEYS its ids, its habits, and then each label with its items.
-- ARGV: how many of a label's latest items are wanted, then the names of the events of which all are.
local replies, most_bytes, is_whole = {}, ARGV[1] * ITEM_BYTES, {}
for i = 2, #ARGV do
  is_whole[ARGV[i]] = true
end
for i, record in ipairs(KEYS) do
  local found = redis.call('HMGET', record, 'ids', 'habits', LABELS)
  for _, label in ipairs(cmsgpack.unpack(table.remove(found) or '\144')) do
    local entries = items_of(record, label)
    found[#found + 1], found[#found + 2] = label, is_whole[label:match('%z(.*)')] and entries or entries:sub(-most_bytes)
  end
  replies[i] = found
end
return replies
