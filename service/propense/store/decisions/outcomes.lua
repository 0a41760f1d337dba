-- Counts a shown decision's rewards and metric values: in the totals, in its stay, and for the
-- policies. It follows record.lua, stubs.lua, units.lua, lost.lua and standing.lua.

local LARGEST = 1.7976931348623157e308
local histograms
at_start(function()
  histograms = {}
end)

local function held_to(terms, raw)
  return math.max(math.min(raw, terms.high), terms.low)
end

-- The terms of a page's reward, or of a `metric` with this definition. `blank` is the outcome
-- while nothing has been reported.
local function terms_of(page, metric, definition)
  local first = page[1]
  if not metric then
    return { how = page.aggregation, low = first.reward_low, high = first.reward_high, blank = first.default_reward }
  end
  local low, high = unpack(definition.range)
  local terms = { metric = metric, how = definition.aggregation or page.aggregation, low = low, high = high }
  terms.blank = held_to(terms, 0)
  return terms
end

-- An outcome before clipping, once `value` has joined what it was `before`, if it was anything.
-- For a mean, `share` is the value's part of all the values so far.
local function aggregated(how, value, before, share)
  if not before or how == 'last' then
    return value
  elseif how == 'first' then
    return before
  elseif how == 'mean' then
    return before * (1 - share) + value * share
  end
  return how == 'max' and math.max(before, value) or math.max(math.min(before + value, LARGEST), -LARGEST)
end

-- The field of a bucket that has how many values a mean is of.
local function count_field(outcome_name)
  return 'm' .. outcome_name:sub(2)
end

-- What an outcome in a bucket was before clipping.
local function raw_of(outcome)
  return outcome and (struct.unpack('<d', outcome, #outcome > 16 and 17 or 1))
end

-- The meta hash has two histograms: `delays` since a decision, and `stay_delays` since its draw.
local function note_delay(name, since)
  histograms[name] = with_delay(histograms[name] or redis.call('HGET', KEYS[1], name) or '', '<d', now - since)
end

-- Moves an outcome of a draw from `before` to `raw`. Returns both as they count, held to the range.
local function revise(draw, place, terms, raw, before)
  local value, earlier = held_to(terms, raw), before and held_to(terms, before)
  lose_excess(draw.token, terms.metric, raw - value, before and before - earlier or 0)
  stand_outcome(draw, terms, value, earlier or terms.blank)
  if draw.is_learned and not terms.metric and value ~= earlier then
    learn_reward(draw, place, value, earlier)
  end
  return value, earlier or terms.blank
end

local function time_reward(draw, place, shown_at)
  tally_delay(draw[place].arm, now - shown_at)
  if sticky_for > 0 then
    note_delay('stay_delays', shown_at)
  end
end

-- Adds a visit's value to its stay, and keeps in the visit's bucket what that has changed. Where
-- that value is already a mean, `count` is how many it is of.
local draw = {}
local function add_to_stay(bucket, page, stay, place, terms, value, count, is_timed)
  read_page(stay.token, stay.record, draw)
  terms = terms.metric and terms or terms_of(draw)
  local name, total = terms.metric or '', 0
  for each = 1, draw.slots do
    total = total + held_to(terms, stay.outcomes[string.char(each - 1) .. name] or terms.blank)
  end
  local outcome = string.char(place - 1) .. name
  local before = stay.outcomes[outcome]
  local all_count = count + (stay.outcomes[outcome .. ' count'] or 0)
  stay.outcomes[outcome .. ' count'] = terms.how == 'mean' and all_count or nil
  local raw = aggregated(terms.how, value, before, count / all_count)
  local counted, earlier = revise(draw, place, terms, raw, before)
  if is_timed and counted ~= earlier then
    time_reward(draw, place, stay.shown_at)
  end
  stay.outcomes[outcome] = raw
  save_stay(stay)

  local field, change = 'c' .. page.token .. outcome, counted - earlier
  local sums = { struct.unpack('<ddd', get_field(bucket, field) or string.rep('\0', 24)) }
  local of_raw = aggregated('sum', aggregated('sum', raw, -(before or terms.blank)), sums[1])
  set_field(bucket, field, struct.pack('<ddd', of_raw, sums[2] + change, sums[3] + change * (2 * total + change)))
end

-- Counts a `value` that took a slot's outcome from `before` to `raw`. Its delay runs from
-- `shown_at`, unless it came before the decision was shown. It may then be the mean of `count`.
local function credit(bucket, page, place, terms, value, raw, before, shown_at, count)
  -- A reported miss is not timed: it shows when the app gave up, not how long rewards take.
  local is_timed = shown_at and not terms.metric and not before and held_to(terms, raw) ~= terms.blank
  local stay = read_stay(page.root)
  if not terms.metric then
    credited, earned = credited + 1, earned + held_to(terms, raw) - held_to(terms, before or terms.blank)
  end
  if is_timed and (page.is_learned or stay) then
    note_delay('delays', shown_at)
  end
  if stay then
    return add_to_stay(bucket, page, stay, place, terms, value, count or 1, is_timed)
  end
  revise(page, place, terms, raw, before)
  if is_timed and page.is_learned then
    time_reward(page, place, shown_at)
  end
end

local function save_outcomes(most_arms)
  save_counts(most_arms)
  save_losses()
  save_standing()
  save_blocks()
  for name, histogram in pairs(born and histograms or {}) do
    redis.call('HSET', KEYS[1], name, histogram)
  end
end
