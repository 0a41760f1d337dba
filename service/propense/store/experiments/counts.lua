-- Counts pulls and rewards. It is the twin of ArmCounts, Forgetting and Pending in the policies'
-- state/, and tests/service/learning/ checks that they agree.

-- An arm's entry is its totals, any extras, its slots and its cohorts; see arm_stats.py.
local TOTALS, TOTALS_BYTES, HAS_EXTRAS = '<dddddd', 48, '\255\255'
-- `born` is the experiment's first version. It and `live_version` are nil once it has been deleted.
local settings, now, born, live_version, half_life, ended, sticky_for, held_bytes, changes
at_start(function()
  settings = redis.call(
    'HMGET', KEYS[1], 'half_life', 'ended_half_lives', 'sealed', 'version', 'born', 'sticky_for', 'held', 'uneven',
    'count_caps', 'moving', 'most_arms'
  )
  now, born = now_us(settings[3] or 0), tonumber(settings[5])
  live_version = born and tonumber(settings[4])
  half_life, ended = tonumber(settings[1]) or math.huge, settings[2] or ''
  sticky_for, held_bytes, changes = tonumber(settings[6]) or 0, tonumber(settings[7]) or 0, {}
end)

-- The half-lives that have passed since a time. Each one counts for the period in which it held.
local function halvings(since)
  local total, up_to, length = 0, now, half_life
  for at = #ended - 15, 1, -16 do
    local ended_at, earlier = struct.unpack('<dd', ended, at)
    if ended_at <= since then
      break
    end
    total, up_to, length = total + math.max(up_to - ended_at, 0) / length, ended_at, earlier
  end
  return total + math.max(up_to - since, 0) / length
end

-- Notes a change to an arm's pulls, reward sum and sum of squares, which counts as of `since`. A
-- pull that may still get a reward comes with its `window`. One on a page comes with its `slot`.
-- Pulls that were not drawn at random are also summed apart, under the kind that `given` names. A
-- head start is shadow mode's decisions and taught rows.
local HEAD_START, INITIAL = 0, 3
local function tally(arm, pulls, reward, square, since, window, slot, given)
  local weight = (half_life < math.huge or ended ~= '') and 2 ^ -halvings(since) or 1
  local change = changes[arm] or { 0, 0, 0, 0, 0 }
  changes[arm] = change
  change[1], change[2] = change[1] + pulls, change[2] + reward
  change[3], change[4] = change[3] + weight * pulls, change[4] + weight * reward
  change[5] = change[5] + weight * square
  if window then
    change.pending, change.window = (change.pending or 0) + pulls, window / 1e6
  end
  if slot then
    change.slots = change.slots or {}
    local sums = change.slots[slot] or { 0, 0 }
    change.slots[slot], sums[1], sums[2] = sums, sums[1] + weight * pulls, sums[2] + weight * reward
  end
  if given then
    change.given = change.given or { 0, 0, 0, 0, 0, 0 }
    for at, more in ipairs({ pulls, reward, square }) do
      change.given[given + at] = change.given[given + at] + weight * more
    end
  end
end

-- A histogram of the policies' state/delays.py, with one more reward. `kind` packs each count.
local BINS = 64
local function with_delay(histogram, kind, delay_us)
  local size = struct.size(kind)
  histogram = histogram ~= '' and histogram or string.rep('\0', size * BINS)
  local bin = math.floor(2 * math.log(math.max(delay_us, 1000) / 1000) / math.log(2))
  local at = size * math.min(bin, BINS - 1)
  local count = struct.pack(kind, struct.unpack(kind, histogram, at + 1) + 1)
  return histogram:sub(1, at) .. count .. histogram:sub(at + size + 1)
end

-- Notes the delay of a reward that has just been tallied.
local function tally_delay(arm, delay_us)
  changes[arm].delays = changes[arm].delays or {}
  table.insert(changes[arm].delays, delay_us)
end

-- An arm's extras, faded and changed: the sums that it was given, and its rewards' delays.
local function with_extras(extras, kept, change)
  local of_head = extras:byte(3) or 0
  if not (change.given or change.delays or (of_head > 0 and kept ~= 1)) then
    return extras
  end
  local head, delays = extras:sub(6, 5 + of_head), extras:sub(6 + of_head)
  if change.given or (head ~= '' and kept ~= 1) then
    local sums = { struct.unpack('<dddddd', head ~= '' and head or string.rep('\0', 48)) }
    for at = 1, 6 do
      sums[at] = kept * sums[at] + (change.given and change.given[at] or 0)
    end
    head = struct.pack('<dddddd', unpack(sums, 1, 6))
  end
  for _, delay_us in ipairs(change.delays or {}) do
    delays = with_delay(delays, '<I4', delay_us)
  end
  return HAS_EXTRAS .. struct.pack('<BH', #head, #delays) .. head .. delays
end

-- An arm's pulls and rewards in each slot, faded and changed. The first slots make room for new.
local IN_SLOT, MAX_SLOTS = '<ddHc0', 60 -- of up to 1,042 bytes each, under a length of 16 bits
local function with_slots(packed, kept, changed)
  local slots, at = {}, 1
  while at <= #packed do
    local pulls, sum, slot
    pulls, sum, slot, at = struct.unpack(IN_SLOT, packed, at)
    local more = changed[slot] or { 0, 0 }
    changed[slot] = nil
    slots[#slots + 1] = struct.pack(IN_SLOT, kept * pulls + more[1], kept * sum + more[2], #slot, slot)
  end
  for slot, more in pairs(changed) do
    if more[1] > 0 then
      slots[#slots + 1] = struct.pack(IN_SLOT, more[1], more[2], #slot, slot)
    end
  end
  return table.concat(slots, '', math.max(#slots - MAX_SLOTS + 1, 1))
end

-- A cohort is the mean time of some pulls, in seconds, and their number. The oldest comes first.
local RESOLUTION, MAX_COHORTS, AGE_CLASSES = 1e-4, 32, 16

local function merged_by_age(cohorts, window)
  local merged, class, time, pulls = {}, nil, 0, 0
  for at = 1, #cohorts, 16 do
    local its_time, its_pulls = struct.unpack('<dd', cohorts, at)
    local age = math.max(now / 1e6 - its_time, 0) / window
    local its_class =
      math.floor(AGE_CLASSES * math.log(1 + age / RESOLUTION) / math.log(1 + 1 / RESOLUTION))
    if age < 1 then
      if its_class ~= class then
        class, time, pulls, merged[#merged + 1] = its_class, its_time, 0, ''
      end
      pulls = pulls + its_pulls
      time = time + (its_time - time) * its_pulls / pulls
      merged[#merged] = struct.pack('<dd', time, pulls)
    end
  end
  return table.concat(merged)
end

local function with_pulls(cohorts, pulls, window)
  if cohorts ~= '' then
    local time, earlier = struct.unpack('<dd', cohorts, #cohorts - 15)
    if now / 1e6 - time < RESOLUTION * window / 2 then
      time = time + (now / 1e6 - time) * pulls / (earlier + pulls)
      return cohorts:sub(1, -17) .. struct.pack('<dd', time, earlier + pulls)
    elseif #cohorts >= 16 * MAX_COHORTS then
      cohorts = merged_by_age(cohorts, window + sticky_for / 1e6) -- A stay earns for that long.
    end
  end
  return cohorts .. struct.pack('<dd', now / 1e6, pulls)
end

-- Applies the changes to the stats (KEYS[2]), and says whether any arm was new.
local function apply_changes()
  local any_new, stamp = false, digits(now)
  for arm, c in pairs(changes) do
    local packed = redis.call('HGET', KEYS[2], arm)
    -- A reward for an arm that was forgotten has no pull to correct.
    if packed or c[1] > 0 then
      local kept, extras, slots, cohorts = 1, '', '', ''
      if packed then
        local pulls, sum, recent_pulls, recent_sum, squares, as_of = struct.unpack(TOTALS, packed)
        -- Negative pulls, which rounding or release 0.1 can have left, count as none.
        kept = recent_pulls > 0 and 2 ^ -halvings(as_of) or 0
        c[1], c[2], c[3] = pulls + c[1], sum + c[2], kept * recent_pulls + c[3]
        c[4], c[5] = kept * recent_sum + c[4], kept * squares + c[5]
        local at = TOTALS_BYTES + 1
        if packed:sub(at, at + 1) == HAS_EXTRAS then
          local of_head, of_delays, start = struct.unpack('<BH', packed, at + 2)
          at = start + of_head + of_delays
          extras = packed:sub(TOTALS_BYTES + 1, at - 1)
        end
        if #packed > TOTALS_BYTES then
          slots, at = struct.unpack('<Hc0', packed, at)
          cohorts = packed:sub(at)
        end
      end
      any_new = any_new or not packed
      slots = (c.slots or (kept ~= 1 and slots ~= '')) and with_slots(slots, kept, c.slots or {}) or slots
      cohorts = c.pending and with_pulls(cohorts, c.pending, c.window) or cohorts
      local totals = struct.pack(TOTALS, c[1], c[2], c[3], c[4], c[5], now)
      redis.call('HSET', KEYS[2], arm, totals .. with_extras(extras, kept, c) .. struct.pack('<H', #slots) .. slots .. cohorts)
      redis.call('ZADD', KEYS[3], stamp, arm)
    end
  end
  return any_new
end
