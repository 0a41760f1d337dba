-- Placed before the steps of every script. In one about an experiment, KEYS[1] is its meta hash.
-- Redis rolls nothing back after an error, so each script checks before it writes.

-- Registers a function that resets a prelude's variables. It is called before each experiment's
-- run.
local set_ups = {}
local function at_start(set_up)
  set_ups[#set_ups + 1] = set_up
end

local function start()
  for i = 1, #set_ups do
    set_ups[i]()
  end
end

-- The experiment's time. It never reads earlier than what the archiver has sealed, so a clock that
-- is set back cannot reopen an archived decision.
local function now_us(sealed)
  return math.max(clock_us(), tonumber(sealed or redis.call('HGET', KEYS[1], 'sealed')) or 0)
end

-- Whether a lease that lasts `length` has yet to end. An end that is further off than that was
-- noted before the clock was set back, and so has passed.
local function is_ahead(time, length)
  local left = tonumber(time) - clock_us()
  return left > 0 and left <= tonumber(length)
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
