-- KEYS begin with a shard's meta hash and its queue, and ARGV with the shard's number.

-- Adds lines to the queue as one entry. Its id is a time that is later than all the shard's others,
-- and that no other shard can give.
local function enqueue(lines)
  local id = (math.floor(now_us() / $shards) + 1) * $shards + ARGV[1]
  redis.call('HSET', KEYS[1], 'sealed', digits(id))
  redis.call('ZADD', KEYS[2], digits(id), digits(id) .. '\n' .. table.concat(lines, '\n'))
end
