#!lua flags=allow-oom
-- Gives a bucket of an earlier format its size, going by some of its fields, and replies that.
-- KEYS: the bucket.
local FIELD_COST = 100
redis.call('HDEL', KEYS[1], BUCKET_SIZE)
local sample, bytes = redis.call('HRANDFIELD', KEYS[1], 32, 'WITHVALUES'), 0
if #sample == 0 then
  return 0
end
for i = 2, #sample, 2 do
  bytes = bytes + #sample[i] + FIELD_COST
end
local size = math.floor(bytes * redis.call('HLEN', KEYS[1]) * 2 / #sample)
redis.call('HSET', KEYS[1], BUCKET_SIZE, digits(size))
return size
