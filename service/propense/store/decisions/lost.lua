-- Counts the rewards and metric values that were late, refused or clipped, so that a verdict can
-- allow for them. LOST has their sums by version, group, kind and metric; see store/verdicts/losses.py.

local MARKED_VERSIONS, LARGEST_LOSS = 8192, 1e15
local LOST, losses, blanks
at_start(function()
  LOST, losses, blanks = KEYS[11], {}, nil
end)

local function within_reason(value)
  return math.max(math.min(value, LARGEST_LOSS), -LARGEST_LOSS)
end

local function version_of(token)
  return born and live_version - (live_version - struct.unpack('>H', token, 9)) % MARKED_VERSIONS
end

-- Notes `count` more lost values of a decision, with their sum and the sum of their squares.
local function lose(token, kind, metric, count, sum, squares)
  local mark, version = struct.unpack('>H', token, 9), version_of(token)
  if version and version >= born then
    local field = table.concat({ version, math.floor(mark / MARKED_VERSIONS), kind, metric or '' }, ' ')
    local sums = losses[field] or { 0, 0, 0, 0 }
    local lateness = math.max(now - closes_at_us(token), 0)
    losses[field] = { sums[1] + count, sums[2] + sum, sums[3] + squares, sums[4] + count * lateness }
  end
end

-- Notes a late or refused value, which would have `added` this much to its outcome. One from the
-- sample of keys stands for `weight` values.
local function lose_value(token, kind, metric, added, weight)
  added, weight = within_reason(added), weight or 1
  if added ~= 0 then
    lose(token, kind, metric, weight, weight * added, (weight * added) ^ 2)
  end
end

-- Notes that clipping now cuts `excess` from an outcome, where it cut `earlier`.
local function lose_excess(token, metric, excess, earlier)
  if excess ~= earlier then
    excess, earlier = within_reason(excess), within_reason(earlier)
    local count = (excess ~= 0 and 1 or 0) - (earlier ~= 0 and 1 or 0)
    lose(token, 'clipped', metric, count, excess - earlier, excess ^ 2 - earlier ^ 2)
  end
end

-- Notes a late value. Its decision may be gone, so the live terms say what it would have added.
local function lose_late(token, metric, value, weight)
  blanks = blanks or cjson.decode(redis.call('HGET', KEYS[1], 'blanks') or '{}')
  local blank = blanks[metric or '']
  if blank then
    lose_value(token, 'late', metric, value - blank, weight)
  end
end

local function save_losses()
  if not next(losses) then
    return
  end
  local window, is_compared = unpack(redis.call('HMGET', KEYS[1], 'window', 'compares'))
  for field, sums in pairs(losses) do
    local old = { struct.unpack('<dddd', redis.call('HGET', LOST, field) or string.rep('\0', 32)) }
    local entry = struct.pack('<dddd', old[1] + sums[1], old[2] + sums[2], old[3] + sums[3], old[4] + sums[4])
    redis.call('HSET', LOST, field, entry .. struct.pack('<dd', now, window))
  end
  if is_compared == '1' then
    redis.call('HINCRBY', KEYS[1], 'losses', 1) -- The archiver logs them when this has changed.
  end
end
