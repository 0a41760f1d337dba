#!lua flags=allow-oom
-- Takes operations from some addresses' allowances, by the generic cell rate algorithm: an
-- address's string has, for each period, the time at which its allowance will be whole again.
-- KEYS: an address's string for each request.
-- ARGV: for each request its operations, and how many are allowed in a minute and in a day.
-- Replies for each 0, or else the seconds to wait. What is refused takes nothing.
local PERIODS = { 60e6, 86400e6 }
local now, replies = clock_us(), {}
for i, key in ipairs(KEYS) do
  local whole_at, wait = { struct.unpack('<dd', redis.call('GET', key) or string.rep('\0', 16)) }, 0
  for at, period in ipairs(PERIODS) do
    whole_at[at] = math.max(whole_at[at], now) + period * ARGV[3 * i - 2] / ARGV[3 * i - 2 + at]
    wait = math.max(wait, math.floor(whole_at[at] - period - now))
  end
  if wait == 0 then
    local life_ms = (math.max(whole_at[1], whole_at[2]) - now) / 1000
    redis.call('SET', key, struct.pack('<dd', whole_at[1], whole_at[2]), 'PX', digits(life_ms + 1))
  end
  replies[i] = math.ceil(wait / 1e6)
end
return replies
