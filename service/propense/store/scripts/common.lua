-- Placed at the top of every script. KEYS[1] is always the experiment's meta hash.
-- Redis rolls nothing back after an error, so each script checks before it writes.

-- A whole number as text. Lua would print a large one with an exponent.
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

-- Microseconds for which closed decisions have waited, to within a second; 0 if none wait.
local function archive_lag_us(closing)
  local oldest = redis.call('ZRANGE', closing, 0, 0)[1]
  local archived = tonumber(redis.call('HGET', KEYS[1], 'archived')) or 0
  return oldest and math.max(0, now_us() - math.max(oldest * 1000000, archived)) or 0
end

-- Calls a command with a list of any length. Lua can pass only a few thousand values at once.
local function in_pieces(command, key, values)
  for first = 1, #values, 1000 do
    redis.call(command, key, unpack(values, first, math.min(first + 999, #values)))
  end
end
