#!lua flags=allow-oom
-- Replaces decisions by their stubs, now that the log's folder has them.
-- KEYS: those of keys.for_deciding, then those that the decisions name by their places.
-- ARGV: the archiver that holds the lease, then for each decision its token; the places of its
--       bucket, of its caller's key or 0 and of its unit's visits or 0; whether that key is to
--       last; and the names of its other fields, each after its length.
-- Replies 0 if the lease has been taken.
if redis.call('HGET', KEYS[1], 'holder') ~= ARGV[1] then
  return 0
end
local SHARED, SHARED_ENDS, CLOSING, COLD = KEYS[10], KEYS[13], KEYS[14], KEYS[16]
local shapes, freed, held, closes_at = {}, {}, 0, 0

local function shape_number(packed)
  if not shapes[packed] then
    local name = 'H' .. redis.sha1hex(packed)
    local number = tonumber(redis.call('HGET', SHARED, name)) or redis.call('HINCRBY', KEYS[1], 'shapes', 1)
    redis.call('HSET', SHARED, name, number, 'h' .. number, packed)
    shapes[packed] = { name = name, number = number, ends_at = 0 }
  end
  shapes[packed].ends_at = math.max(shapes[packed].ends_at, closes_at)
  return shapes[packed].number
end

local function move(token, bucket, key, visits, keeps_key, names)
  local record = redis.call('HGET', bucket, token)
  if not record then
    return
  end
  local has_key = key and redis.call('GETRANGE', key, 0, TOKEN_BYTES - 1) == token
  closes_at = closes_at_us(token)
  local values = stub_of(read_page(token, record), has_key and keeps_key or false, shape_number)
  for _, name in ipairs(names) do
    add_stub_field(values, name, redis.call('HGET', bucket, name) or nil)
  end
  packed_set(STUBS, token, cmsgpack.pack(unpack(values)))
  redis.call('HDEL', bucket, token)
  in_pieces('HDEL', bucket, names)
  freed[bucket] = (freed[bucket] or 0) + #record + DECISION_COST + (key and KEY_COST or 0)
  held = held + STUB_COST
  if has_key and keeps_key then
    freeze(COLD, key, token)
  elseif has_key then
    redis.call('DEL', key)
  end
  if visits then
    freeze_visits(COLD, visits)
  end
end

for i = 2, #ARGV do
  local token, bucket, key, visits, keeps_key, at = struct.unpack('<c20HHHB', ARGV[i])
  local names = {}
  while at <= #ARGV[i] do
    names[#names + 1], at = struct.unpack('<Hc0', ARGV[i], at)
  end
  move(token, KEYS[bucket], KEYS[key], KEYS[visits], keeps_key == 1, names)
end
save_blocks()
for _, shape in pairs(shapes) do
  redis.call('ZADD', SHARED_ENDS, 'GT', digits(shape.ends_at), shape.name, digits(shape.ends_at), 'h' .. shape.number)
end
for bucket, bytes in pairs(freed) do
  local left = redis.call('HINCRBY', bucket, BUCKET_SIZE, digits(-bytes))
  held = held - bytes
  if redis.call('HLEN', bucket) == 1 then
    held = held - left
    redis.call('DEL', bucket)
    redis.call('ZREM', CLOSING, bucket:match('%d+$'))
  end
end
redis.call('HINCRBY', KEYS[1], 'held', digits(held))
list_first_stub(STUBS, CLOSING)
return 1
