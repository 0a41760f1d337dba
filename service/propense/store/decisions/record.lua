-- Reads and counts a record. store/decisions/records.py fills in the layout, from the Decision class.

local TAG, COMPRESSED, HEAD = '$tag', '$compressed', '$head'
local SOURCES, AGGREGATIONS = { $sources }, { $aggregations }
local LINES_BEFORE_METRICS = $lines_before_metrics
local DECIDING_KEYS = $deciding_keys -- how many keys.for_deciding has
-- About what Redis takes to keep a decision and a key, beside the decision's record.
local DECISION_COST, KEY_COST = 100, 200

local function closes_at_us(token)
  return (struct.unpack('>I8', token))
end

-- A record as a page, with a part for each of its `slots`. It fills `page` if given one, and
-- otherwise reuses one table for every call. `taught` is how much of the record a contextual model
-- needs, if there is one. A sticky page has an `origin`, whose token is its `root`, and a `unit`
-- unless that was erased.
local UNIT_BYTES, reused = 12, {}
local NO_UNIT = string.rep('\0', UNIT_BYTES)
local function read_page(token, record, page)
  page = page or reused
  page.token, page.record, page.closes_at_us, page.slots = token, record, closes_at_us(token), 0
  local at, more = #TAG + 1, 1
  while more == 1 do
    page.slots = page.slots + 1
    local part = page[page.slots] or {}
    page[page.slots], part.start = part, at
    $head_numbers, part.arm, at = struct.unpack(HEAD, record, at)
    part.terms = at
    local source, aggregation, clips, deferred, teaches, length
    source, aggregation, clips, deferred, part.slot, part.body = struct.unpack('<BBBBHc0', record, at)
    part.offer, teaches, more, length, part.sticky, at = struct.unpack('<c13BBxxxxIBc0', record, part.body)
    page.source, page.aggregation = SOURCES[source + 1], AGGREGATIONS[aggregation + 1]
    page.clips, page.deferred, at = clips == 1, deferred == 1, at + length
    page.taught = teaches == 1 and at - 1
  end
  page.decided_at = page.closes_at_us - page[1].window_us
  page.is_learned = page.source == 'drawn' or page.source == 'baseline'
  page.unit, page.origin, page.root, page.is_moved, page.metrics = nil, nil, nil, nil, nil
  local sticky = page[1].sticky
  if #sticky > UNIT_BYTES then
    page.unit, page.origin = sticky:sub(1, UNIT_BYTES), sticky:sub(UNIT_BYTES + 1)
    page.unit, page.root = page.unit ~= NO_UNIT and page.unit or nil, page.origin:sub(1, TOKEN_BYTES)
  end
  return page
end

-- The token, and each part's head and terms.
local function summary(page)
  local pieces = { page.token }
  for i = 1, page.slots do
    pieces[i + 1] = page.record:sub(page[i].start, page[i].body - 1)
  end
  return table.concat(pieces)
end

-- A page's record with no more than its summary tells, so with nothing about its visitor.
local function bare_record(page)
  local pieces = { TAG }
  for i = 1, page.slots do
    local part = page[i]
    local head = struct.pack(HEAD, $head_numbers, #part.arm, part.arm)
    local body = struct.pack('<c13BBIIB', part.offer, 0, i < page.slots and 1 or 0, 0, 0, 0)
    pieces[i + 1] = head .. page.record:sub(part.terms, part.body - 1) .. body
  end
  return table.concat(pieces)
end

-- The metrics as they were defined when the decision was made, which are a line of its offer.
local function metric_definitions(page)
  if page.is_moved then
    return page.metrics
  end
  local offer, at = redis.call('HGET', KEYS[10], page[1].offer), 0
  if offer:sub(1, #COMPRESSED) == COMPRESSED then
    return offer:match('^[^\n]+', #COMPRESSED + 1) or '{}'
  end
  for _ = 1, LINES_BEFORE_METRICS do
    at = at and offer:find('\n', at + 1, true)
  end
  return at and offer:match('^[^\n]*', at + 1):match('.+') or '{}'
end

-- The name in the bucket of a slot's reward, or of one of its metrics.
local function outcome_field(token, place, metric)
  return 'r' .. token .. ((place > 1 or metric) and string.char(place - 1) .. (metric or '') or '')
end

-- Why a write to this decision is refused, if it is.
local function refusal(token, page)
  if closes_at_us(token) <= now then
    return redis.call('EXISTS', KEYS[1]) == 1 and 'late' or 'unknown'
  end
  return not page and 'unknown'
end

local events, recalls, earned, shown, pulls, credited, has_units, reward_windows
at_start(function()
  events, recalls, earned, shown, pulls, credited, has_units, reward_windows = {}, {}, 0, 0, 0, 0, false, {}
end)

-- For how long a page takes its reward. It is noted for each version in which a metric takes longer.
local function reward_window(page)
  local version = page[1].version
  if reward_windows[version] == nil then
    reward_windows[version] = settings[8] and tonumber(redis.call('HGET', KEYS[1], 'reward_window ' .. version)) or false
  end
  return reward_windows[version] or page[1].window_us
end

-- See store/learning/backlog.py. The archiver first has to recall a moved decision's context.
local function teach(page, kind, reward, more)
  local prefix, queue = struct.pack('<BdI', kind, reward, page.taught), page.is_moved and recalls or events
  queue[#queue + 1] = prefix .. page.token .. page.record:sub(1, page.taught) .. more
end

-- Counts a page as shown. If it is learned from, each slot is a pull at the default reward.
local function count_pulls(page)
  local default, window = page[1].default_reward, reward_window(page)
  has_units = has_units or page.token:byte(9) % 64 >= 32 -- The token's mark has a bit for that.
  shown, earned = shown + 1, earned + page.slots * default
  if page.is_learned then
    pulls = pulls + page.slots
    for i = 1, page.slots do
      local slot = page[i].slot ~= '' and page[i].slot
      tally(page[i].arm, 1, default, default ^ 2, page.decided_at, window, slot, page.source == 'baseline' and HEAD_START)
    end
    if page.taught then
      teach(page, 1, 0, '')
    end
  end
end

-- Corrects what the policies have learned of a slot: its `earlier` reward, or else the default.
local function learn_reward(page, place, reward, earlier)
  local part = page[place]
  local before, slot = earlier or part.default_reward, part.slot ~= '' and part.slot
  local change, of_square = reward - before, reward ^ 2 - before ^ 2
  tally(part.arm, 0, change, of_square, page.decided_at, nil, slot, page.source == 'baseline' and HEAD_START)
  if page.taught and (earlier or place > 1) then
    teach(page, 2, reward, struct.pack('<Bd', place - 1, before))
  elseif page.taught then
    teach(page, 0, reward, '')
  end
end

-- Writes all that was counted. KEYS begin with meta, stats, touched, backlog and seeds.
local function save_counts(most_arms)
  if #events > 0 and redis.call('RPUSH', KEYS[4], 'L' .. table.concat(events)) == 1 then
    redis.call('HSETNX', KEYS[1], 'stale_since', digits(now))
  end
  if #recalls > 0 then
    redis.call('RPUSH', KEYS[17], 'L' .. table.concat(recalls))
  end
  if earned ~= 0 then
    redis.call('HINCRBYFLOAT', KEYS[1], 'earned', earned)
  end
  if shown > 0 then
    local decisions = redis.call('HINCRBY', KEYS[1], 'decisions', digits(shown))
    if has_units then
      redis.call('HSET', KEYS[1], 'decisions_at_unit', digits(decisions))
    end
  end
  if pulls ~= shown then
    redis.call('HINCRBY', KEYS[1], 'more_pulls', pulls - shown)
  end
  if credited > 0 then
    local decisions = redis.call('HGET', KEYS[1], 'decisions')
    redis.call('HSET', KEYS[1], 'rewarded_at', digits(now), 'decisions_then', decisions)
    redis.call('HINCRBY', KEYS[1], 'rewards', credited)
  end
  -- Refusing a new arm once it has been drawn would make the propensities untrue, so old ones go.
  if apply_changes() then
    for _ = 1, math.min(redis.call('ZCARD', KEYS[3]) - (settings[11] or most_arms), 5000) do
      local arm = redis.call('ZPOPMIN', KEYS[3])[1]
      redis.call('HDEL', KEYS[2], arm)
      redis.call('HDEL', KEYS[5], arm)
    end
  end
end
