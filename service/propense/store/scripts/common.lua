-- Placed at the top of every script. KEYS[1] is always the experiment's meta hash.
-- Redis rolls nothing back after an error, so each script checks before it writes.

local HEAD = '<I4ddddHc0' -- records.Head
local STATS = '<dd' -- pulls, reward sum

-- Lua would print a large number with an exponent.
local function digits(number)
  return string.format('%.0f', number)
end

-- Redis's clock in microseconds. It never reads earlier than what the archiver has sealed,
-- so a clock that is set back cannot reopen an archived decision.
local function now_us()
  local time = redis.call('TIME')
  local sealed = tonumber(redis.call('HGET', KEYS[1], 'sealed')) or 0
  return math.max(time[1] * 1000000 + time[2], sealed)
end

local function closes_at_us(token)
  return (struct.unpack('>I8', token))
end

-- Adds {pulls, reward} to each arm of `changes`, and says whether any arm was new.
local function add_to_stats(stats, touched, changes, now)
  local any_new, stamp = false, digits(now)
  for arm, change in pairs(changes) do
    local packed = redis.call('HGET', stats, arm)
    -- A reward for an arm that was forgotten has no pull to correct.
    if packed or change[1] > 0 then
      local pulls, sum = 0, 0
      if packed then
        pulls, sum = struct.unpack(STATS, packed)
      end
      any_new = any_new or not packed
      redis.call('HSET', stats, arm, struct.pack(STATS, pulls + change[1], sum + change[2]))
      redis.call('ZADD', touched, stamp, arm)
    end
  end
  return any_new
end

local function tally(changes, arm, pulls, reward)
  local change = changes[arm] or { 0, 0 }
  changes[arm] = { change[1] + pulls, change[2] + reward }
end
