#!lua flags=allow-oom
-- Seals the decisions that are old enough to move, so that none of their age can be added, and
-- lists where they are. From the first that is to be moved, `filing` says that there may be files.
-- KEYS: meta, unmoved.
-- ARGV: that age, and the longest window that is too short to move, in microseconds; the most to list.
-- Replies the time through which they have been moved, the one through which they are now to be,
-- and each bucket's second with its window.
local moved, sealed = unpack(redis.call('HMGET', KEYS[1], 'moved', 'moving'))
local through = math.max(clock_us() - ARGV[1], tonumber(sealed) or 0)
redis.call('HSET', KEYS[1], 'moving', digits(through))
local listed = redis.call('ZRANGE', KEYS[2], '-inf', digits(through), 'BYSCORE', 'LIMIT', 0, ARGV[3])
for _, bucket in ipairs(listed) do
  if tonumber(bucket:match('%d+$')) > tonumber(ARGV[2]) then
    redis.call('HSETNX', KEYS[1], 'filing', 1)
  end
end
return { moved or 0, through, listed }
