#!lua flags=allow-oom
-- Notes a learner's load, and replies with (holder, load) for each other that is present.
-- KEYS: the learners.  ARGV: holder, load, the microseconds for which a report counts.
local all, others = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #all, 2 do
  local present_until, load = all[i + 1]:match('(%S+) (%S+)')
  if not is_ahead(present_until, ARGV[3]) then
    redis.call('HDEL', KEYS[1], all[i])
  elseif all[i] ~= ARGV[1] then
    others[#others + 1] = all[i]
    others[#others + 1] = load
  end
end
redis.call('HSET', KEYS[1], ARGV[1], digits(clock_us() + ARGV[3]) .. ' ' .. ARGV[2])
return others
