#!lua flags=allow-oom
-- Reads a shard's entries after a reader's cursor, and makes sure that no later one gets an id of
-- up to `through`.
-- KEYS: its meta hash and its queue.  ARGV: the reader's name, through, the most bytes.
-- Replies the id up to which nothing is left out, and the entries.
local cursor, sealed = unpack(redis.call('HMGET', KEYS[1], ARGV[1], 'sealed'))
local through, entries, size = ARGV[2], {}, 0
redis.call('HSET', KEYS[1], 'sealed', digits(math.max(tonumber(sealed) or 0, tonumber(through))))
repeat
  local found = redis.call('ZRANGE', KEYS[2], '(' .. (cursor or 0), through, 'BYSCORE', 'LIMIT', 0, 8)
  for _, entry in ipairs(found) do
    entries[#entries + 1], size, cursor = entry, size + #entry, entry:match('^%d+')
    if size >= tonumber(ARGV[3]) then
      return { cursor, entries }
    end
  end
until #found == 0
return { through, entries }
