-- Records a reward or a metric's value. It follows outcomes.lua, and ARGV[1] is the most rewards
-- that a decision takes.

local PUBLIC_ID = '$public_id' -- begins the id of a value that an outcome takes only once
local late, earlier_late -- Of all that are late, the second were for an earlier window.
at_start(function()
  late, earlier_late = 0, 0
end)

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

-- When a decision was shown, if it has been. One that was shown as a repeat is no pull.
local function time_shown(bucket, page)
  if not page.deferred then
    return page.decided_at
  end
  local activation = get_field(bucket, 'a' .. page.token)
  if activation then
    local at, repeats = struct.unpack('<dB', activation, 9)
    page.is_learned = page.is_learned and repeats == 0
    return at
  end
end

local function note_late(token, page, metric, value, is_first, would_count)
  if would_count then
    lose_late(token, metric, value)
  end
  if not metric then
    local window, since = unpack(redis.call('HMGET', KEYS[1], 'window', 'window_since'))
    local is_earlier = since and born and version_of(token) < tonumber(since)
    late, earlier_late = late + 1, earlier_late + (is_earlier and 1 or 0)
    -- Once a decision has been archived, only its window can tell when it was made.
    if window and is_first and (page or not is_earlier) then
      note_delay('delays', page and page.decided_at or closes_at_us(token) - window)
    end
  end
end

local function count_reward(bucket, token)
  local count = (get_field(bucket, 'n' .. token) or 0) + 1
  set_field(bucket, 'n' .. token, digits(count))
  return count
end

-- An event that was received in time counts until the archiver has sealed its decision.
local function event_refusal(token, page, event)
  if closes_at_us(token) <= math.max(event.received, tonumber(settings[3]) or 0) then
    return 'late'
  end
  return not page and 'unknown'
end

-- Replies recorded, duplicate, late, unknown or full. If the value does not fit its decision, the
-- reply is {'slot', 'metric' or 'range', the decision's summary, its metrics' definitions}.
local function record_reward(bucket, token, sent, slot, arm, metric, id, event)
  local page = read_decision(bucket, token)
  local place = page and place_of(page, slot, arm, metric)
  local value, nonce = struct.unpack('<dc8', sent)
  -- A receipt stops a resent write from counting twice. It holds the write's nonce, and is kept for
  -- a reward that has a reward_id or that is added to others.
  local field = outcome_field(token, place or 1, metric)
  local is_public = id and id:sub(1, #PUBLIC_ID) == PUBLIC_ID
  local receipt = 'i' .. token .. (id or nonce) .. (is_public and field:sub(TOKEN_BYTES + 2) or '')
  local earlier, received = get_field(bucket, field), get_field(bucket, receipt)
  if received == nonce or (earlier and earlier:sub(9, 16) == nonce) then
    return 'recorded'
  end
  local defined = page and metric and metric_definitions(page) or ''
  local definition = defined ~= '' and cjson.decode(defined)[metric]
  local refused = event and event_refusal(token, page, event) or not event and refusal(token, page)
  -- A decision stays open for the longest of its windows, so this one may have closed before.
  local window = not refused and (definition and definition.window_s and 1e6 * definition.window_s or reward_window(page))
  if window and (event and event.time or now) >= page.decided_at + window then
    refused = 'late'
  end
  if refused == 'late' then
    note_late(token, page, metric, value, not earlier, not (received or (earlier and page.aggregation == 'first')))
  end
  if refused then
    return refused
  end

  if metric and not definition then
    return { 'metric', summary(page), defined }
  end
  local terms = terms_of(page, metric, definition)
  local is_duplicate = received or (earlier and terms.how == 'first')
  if not place then
    refused = { 'slot', summary(page), '' }
  elseif held_to(terms, value) ~= value and terms.how ~= 'sum' and not page.clips then
    refused = { 'range', summary(page), defined }
  elseif is_duplicate then
    return 'duplicate'
  elseif terms.how ~= 'first' and count_reward(bucket, token) > tonumber(ARGV[1]) then
    refused = 'full'
  end
  if refused then
    if not (place and is_duplicate) then
      lose_value(token, 'refused', metric, value - terms.blank)
    end
    return refused
  end

  local before = raw_of(earlier)
  local count = terms.how == 'mean' and (get_field(bucket, count_field(field)) or 0) + 1
  if count then
    set_field(bucket, count_field(field), digits(count))
  end
  local raw = aggregated(terms.how, value, before, count and 1 / count)
  local reward = held_to(terms, raw)
  local outcome = struct.pack('<d', reward) .. nonce .. (raw ~= reward and struct.pack('<d', raw) or '')
  set_field(bucket, field, outcome)
  if terms.how ~= 'first' or id then
    set_field(bucket, receipt, nonce)
  end
  -- A deleted experiment's reward is still logged, but must not count for a new one of its name.
  local shown_at = born and page[1].version >= born and time_shown(bucket, page)
  if shown_at then
    credit(bucket, page, place, terms, value, raw, before, shown_at)
  end
  return 'recorded'
end

local function save_rewards()
  save_outcomes(math.huge)
  if born and late > 0 then
    redis.call('HINCRBY', KEYS[1], 'late', late)
    redis.call('HINCRBY', KEYS[1], 'earlier_late', earlier_late)
    -- Even a late reward shows that the app still sends them.
    redis.call('HSET', KEYS[1], 'rewarded_at', digits(now), 'decisions_then', redis.call('HGET', KEYS[1], 'decisions') or 0)
  end
end
