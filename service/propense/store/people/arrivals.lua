-- A shard's arrivals are a hash. For each label of event, it has how many were stored and when the
-- latest was. Past the limit, a new label takes the place of the one that has been quiet longest.
local MOST_LABELS = 100

local function drop_quietest(arrivals)
  local fields, quietest, since = redis.call('HGETALL', arrivals), nil, math.huge
  for i = 1, #fields, 2 do
    local _, at = struct.unpack('<dd', fields[i + 1])
    if at < since then
      quietest, since = fields[i], at
    end
  end
  redis.call('HDEL', arrivals, quietest)
end

local function note_arrivals(arrivals, counts)
  for label, count in pairs(counts) do
    local earlier = redis.call('HGET', arrivals, label)
    if not earlier and redis.call('HLEN', arrivals) >= MOST_LABELS then
      drop_quietest(arrivals)
    end
    redis.call('HSET', arrivals, label, struct.pack('<dd', count + (earlier and struct.unpack('<d', earlier) or 0), clock_us()))
  end
end
