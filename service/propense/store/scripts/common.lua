-- Placed at the top of every script. KEYS[1] is always the experiment's meta hash.
-- Redis rolls nothing back after an error, so each script checks before it writes.

local HEAD = '<I4dddddHc0' -- records.Head
local BODY = '<c13HI4I4' -- slate field; lengths of the key, the context and the features
local STATS = '<dddddd' -- experiments.Totals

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

local function half_life_us()
  return tonumber(redis.call('HGET', KEYS[1], 'half_life')) or math.huge
end

-- Notes a change to an arm's pulls, reward sum and sum of squares. `weight` is how much it
-- counts today, by the age of its decision.
local function tally(changes, arm, pulls, reward, square, weight)
  local change = changes[arm] or { 0, 0, 0, 0, 0 }
  changes[arm] = change
  change[1], change[2] = change[1] + pulls, change[2] + reward
  change[3], change[4] = change[3] + weight * pulls, change[4] + weight * reward
  change[5] = change[5] + weight * square
end

-- Applies the changes, and says whether any arm was new.
local function add_to_stats(stats, touched, changes, now)
  local any_new, stamp, half_life = false, digits(now), half_life_us()
  for arm, c in pairs(changes) do
    local packed = redis.call('HGET', stats, arm)
    -- A reward for an arm that was forgotten has no pull to correct.
    if packed or c[1] > 0 then
      if packed then
        local pulls, sum, recent_pulls, recent_sum, squares, as_of = struct.unpack(STATS, packed)
        local kept = 2 ^ (math.min(as_of - now, 0) / half_life)
        c = {
          pulls + c[1],
          sum + c[2],
          kept * recent_pulls + c[3],
          kept * recent_sum + c[4],
          kept * squares + c[5],
        }
      end
      any_new = any_new or not packed
      redis.call('HSET', stats, arm, struct.pack(STATS, c[1], c[2], c[3], c[4], c[5], now))
      redis.call('ZADD', touched, stamp, arm)
    end
  end
  return any_new
end

local function add_earned(reward)
  if reward ~= 0 then
    redis.call('HINCRBYFLOAT', KEYS[1], 'earned', reward)
  end
end

-- Microseconds for which closed decisions have waited, to within a second; 0 if none wait.
local function archive_lag_us(closing)
  local oldest = redis.call('ZRANGE', closing, 0, 0)[1]
  local archived = tonumber(redis.call('HGET', KEYS[1], 'archived')) or 0
  return oldest and math.max(0, now_us() - math.max(oldest * 1000000, archived)) or 0
end

-- Adds a decision to what the learner has to read, if its policy is contextual. `body` is where
-- the record's head ends, and `reward` is nil for the pull itself. See store/lessons.py.
local function add_lesson(lessons, token, record, body, reward)
  local _, key_length, context_length, features_length, rest = struct.unpack(BODY, record, body)
  if features_length > 0 then
    local size = rest - 1 + key_length + context_length + features_length
    local prefix = struct.pack('<BdI4', reward and 0 or 1, reward or 0, size)
    lessons[#lessons + 1] = prefix .. token .. record:sub(1, size)
  end
end

local function push_lessons(queue, lessons)
  if #lessons > 0 then
    redis.call('RPUSH', queue, 'L' .. table.concat(lessons))
  end
end
