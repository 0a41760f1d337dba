#!lua flags=allow-oom
-- Stores events in their units' records, and queues those that are new.
-- KEYS: a shard's meta hash and its queue, its active units, its arrivals, then each event's record.
-- ARGV: the shard's number, how long events are kept in microseconds, then each packed event. A
--       time of 0 or less counts from now. It ends in its line of the queue, from after the time.
-- Replies for each: recorded, duplicate, old or no_room.
local now, kept_for, has_space = clock_us(), tonumber(ARGV[2]), free_bytes() > 0
local lines, active, replies, life, stamp = {}, {}, {}, digits(kept_for / 1000), digits(now)
local arrived = {}
local DIGEST_DIGITS = 24 -- with which a record's key ends

local function add(record, packed)
  local mark, nonce, time, value, label, item, code, at = struct.unpack('<c8c4ddHc0Hc0c8', packed)
  local of_items = LATEST .. label
  local earlier, habits, oldest, floor, items = unpack(redis.call('HMGET', record, mark, 'habits', 'oldest', 'floor', of_items))
  time = time <= 0 and now + time or math.min(time, now)
  if earlier then
    return earlier:sub(1, 4) == nonce and 'recorded' or 'duplicate'
  elseif floor and time <= tonumber(floor) then -- It may be one of those that were dropped.
    return 'old'
  elseif not has_space then
    return 'no_room'
  end
  habits = habits and cmsgpack.unpack(habits) or {}
  add_to_habits(habits, time, value, label, item)
  local event = struct.pack(EVENT, nonce, time, now, value, #label, label, #item, item)
  if item == '' then
    redis.call('HSET', record, mark, event, 'habits', cmsgpack.pack(habits), 'oldest', oldest or stamp)
  else
    items, active[#active + 1], active[#active + 2] = with_item(record, label, items, code, time, value), stamp, record:sub(-DIGEST_DIGITS)
    redis.call('HSET', record, mark, event, 'habits', cmsgpack.pack(habits), 'oldest', oldest or stamp, of_items, items)
  end
  redis.call('PEXPIRE', record, life)
  -- A tenth more than is needed goes at once, since a trim reads the whole record. Its length is
  -- looked at for one event in sixteen.
  local is_long = nonce:byte(1) < 16 and redis.call('HLEN', record) > 1.08 * KEPT_EVENTS
  if is_long or now - (oldest or now) > kept_for then
    trim(record, now - 0.9 * kept_for)
  end
  if now - (oldest or now) > kept_for then
    expire_items(record, now - 0.9 * kept_for)
  end
  lines[#lines + 1] = '[' .. digits(time) .. packed:sub(at)
  arrived[label] = (arrived[label] or 0) + 1
  return 'recorded'
end

for i = 3, #ARGV do
  replies[i - 2] = add(KEYS[i + 2], ARGV[i])
end
if #lines > 0 then
  enqueue(lines)
  in_pieces('ZADD', KEYS[3], active)
  note_arrivals(KEYS[4], arrived)
end
return replies
