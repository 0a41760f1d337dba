#!lua flags=allow-oom
-- Notes how far decisions have been moved, and frees the offers and vectors that only those had.
-- Decisions share these only with others of the same window, and are moved in the order of their
-- age. So one is free once the last decision that refers to it has been moved, unless a decision that
-- stays whole has pinned it.
-- KEYS: meta, unmoved, shared, shared ends.
-- ARGV: the archiver that holds the lease; the time through which decisions are now moved, or "";
--       the longest window that was too short to move; then for each digest that the moved
--       decisions had: the digest, their window, the time through which it may be freed, and until
--       when it is pinned or 0.
-- Replies 0 if the lease has been taken.
local holder, longest_left = unpack(redis.call('HMGET', KEYS[1], 'holder', 'longest_unmoved'))
if holder ~= ARGV[1] then
  return 0
end
longest_left = math.max(tonumber(longest_left) or 0, ARGV[3])
redis.call('HSET', KEYS[1], 'longest_unmoved', digits(longest_left))
for i = 4, #ARGV, 4 do
  local digest, window, through, pinned_until = unpack(ARGV, i, i + 3)
  if pinned_until ~= '0' then
    redis.call('ZADD', KEYS[4], 'GT', pinned_until, 'p' .. digest)
  end
  local ends_at, pin = unpack(redis.call('ZMSCORE', KEYS[4], digest, 'p' .. digest))
  if ends_at and not pin and tonumber(ends_at) <= tonumber(through) and tonumber(window) > longest_left then
    redis.call('HDEL', KEYS[3], digest)
    redis.call('ZREM', KEYS[4], digest)
  end
end
if ARGV[2] ~= '' then
  redis.call('HSET', KEYS[1], 'moved', ARGV[2])
  redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', digits(ARGV[2] - 999999))
end
return 1
