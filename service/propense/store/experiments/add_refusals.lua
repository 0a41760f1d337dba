#!lua
-- Counts refused requests, if the experiment exists. A resent call counts twice, which is harmless,
-- as the counts only raise a warning.
-- KEYS: meta, refusals.  ARGV: the period in seconds, code, count, message.
if redis.call('HEXISTS', KEYS[1], 'born') == 0 then
  return 0
end
local period, count, before = math.floor(now_us() / 1e6 / ARGV[1]), tonumber(ARGV[3]), 0
local entry = redis.call('HGET', KEYS[2], ARGV[2])
if entry then
  local its_period, its_count, its_before = struct.unpack('<ddd', entry)
  if its_period == period then
    count, before = count + its_count, its_before
  elseif its_period == period - 1 then
    before = its_count
  end
end
redis.call('HSET', KEYS[2], ARGV[2], struct.pack('<ddd', period, count, before) .. ARGV[4])
redis.call('EXPIRE', KEYS[2], 2 * ARGV[1])
return 1
