#!lua
-- Records rewards and metrics, and corrects what each rewarded pull was counted at.
-- KEYS: meta, stats, touched, backlog, seeds, shared, then one bucket for each reward.
-- ARGV: the most rewards for a decision, then for each reward its token, its value and a nonce
--       packed together, and "" or the JSON list [slot, arm, metric, reward_id], each text or false.
-- Replies for each: recorded, duplicate, late, unknown or full. If it does not fit its decision, the
-- reply is {'slot', 'metric' or 'range', the decision's summary, its metrics' definitions}.
local state = redis.call('HMGET', KEYS[1], 'window', 'delays')
local window = tonumber(state[1])
local late, timed = 0, false
local LARGEST = 1.7976931348623157e308

-- Adds a reward's delay to the histogram of the policies' state/delays.py.
local BINS = 64
local delays = state[2] or string.rep('\0', 8 * BINS)
local function note_delay(since)
  local bin = math.floor(2 * math.log(math.max(now - since, 1000) / 1000) / math.log(2))
  local at = 8 * math.min(bin, BINS - 1)
  local count = struct.pack('<d', struct.unpack('<d', delays, at + 1) + 1)
  delays, timed = delays:sub(1, at) .. count .. delays:sub(at + 9), true
end

-- The place of the slot that is meant. A metric that names none is the first slot's.
local function place_of(page, slot, arm, metric)
  if not (slot or arm) then
    return (page.slots == 1 or metric) and 1
  end
  for place = 1, page.slots do
    if (slot or page[place].slot) == page[place].slot and (arm or page[place].arm) == page[place].arm then
      return place
    end
  end
end

-- The metrics as they were defined when the decision was made, which are a line of its offer.
local function metric_definitions(page)
  local offer, at = redis.call('HGET', KEYS[6], page[1].offer), 0
  if offer:sub(1, #COMPRESSED) == COMPRESSED then
    return offer:match('^[^\n]+', #COMPRESSED + 1) or '{}'
  end
  for _ = 1, LINES_BEFORE_METRICS do
    at = at and offer:find('\n', at + 1, true)
  end
  return at and offer:match('^[^\n]+', at + 1) or '{}'
end

local function aggregated(how, value, earlier)
  if not earlier or how == 'last' then
    return value
  end
  local before = struct.unpack('<d', earlier, #earlier > 16 and 17 or 1)
  return how == 'max' and math.max(before, value) or math.max(math.min(before + value, LARGEST), -LARGEST)
end

-- A reward counts once its decision has been shown, which gives the time that its delay runs from.
local function credit(bucket, page, place, reward, earlier)
  local shown_at = page.decided_at
  if page.deferred then
    local activation, repeats = redis.call('HGET', bucket, 'a' .. page.token), nil
    if not activation then
      return
    end
    shown_at, repeats = struct.unpack('<dB', activation, 9)
    page.is_learned = page.is_learned and repeats == 0
  end
  count_reward(page, place, reward, earlier and (struct.unpack('<d', earlier)))
  -- An app may report a miss when it gives up waiting, which says nothing of the others.
  if page.is_learned and not earlier and reward ~= page[1].default_reward then
    note_delay(shown_at)
  end
end

local function record_reward(bucket, token, sent, slot, arm, metric, id)
  local record = redis.call('HGET', bucket, token)
  local page = record and read_page(token, record)
  local place = page and place_of(page, slot, arm, metric)
  local value, nonce = struct.unpack('<dc8', sent)
  -- A receipt has the nonce of the write that brought an id, or of one that adds to others.
  local field, receipt = outcome_field(token, place or 1, metric), 'i' .. token .. (id or nonce)
  local earlier, received = unpack(redis.call('HMGET', bucket, field, receipt))
  if received == nonce or (earlier and earlier:sub(9, 16) == nonce) then
    return 'recorded'
  end
  local refused = refusal(token, record)
  if refused then
    if closes_at_us(token) <= now and not metric then
      late = late + 1
      if window and not earlier then
        note_delay(closes_at_us(token) - window)
      end
    end
    return refused
  elseif not place then
    return { 'slot', summary(page), '' }
  end

  local how, low, high, defined = page.aggregation, page[1].reward_low, page[1].reward_high, ''
  if metric then
    defined = metric_definitions(page)
    local definition = cjson.decode(defined)[metric]
    if not definition then
      return { 'metric', summary(page), defined }
    end
    how, low, high = definition.aggregation or how, unpack(definition.range)
  end
  if (value < low or value > high) and how ~= 'sum' and not page.clips then
    return { 'range', summary(page), defined }
  elseif received or (earlier and how == 'first') then
    return 'duplicate'
  elseif how ~= 'first' and redis.call('HINCRBY', bucket, 'n' .. token, 1) > tonumber(ARGV[1]) then
    return 'full'
  end

  local raw = aggregated(how, value, earlier)
  local reward = math.max(math.min(raw, high), low)
  local outcome = struct.pack('<d', reward) .. nonce .. (raw ~= reward and struct.pack('<d', raw) or '')
  redis.call('HSET', bucket, field, outcome)
  if how ~= 'first' or id then
    redis.call('HSET', bucket, receipt, nonce)
  end
  -- The log of a deleted experiment still gets its rewards; a successor's arms do not.
  if not metric and born and page[1].version >= born then
    credit(bucket, page, place, reward, earlier)
  end
  return 'recorded'
end

local replies = {}
for i = 1, (#ARGV - 1) / 3 do
  local token, sent, details = ARGV[3 * i - 1], ARGV[3 * i], ARGV[3 * i + 1]
  replies[i] = record_reward(KEYS[6 + i], token, sent, unpack(details ~= '' and cjson.decode(details) or {}))
end
save_counts(math.huge)
if born and late > 0 then
  redis.call('HINCRBY', KEYS[1], 'late', late)
end
if born and timed then
  redis.call('HSET', KEYS[1], 'delays', delays)
end
return replies
