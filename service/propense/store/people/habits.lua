-- A unit's record is a hash. It has each event under its mark, and these fields of other lengths:
-- `habits`, as domain/history.py reads them; `oldest`, when its oldest event was received; `floor`,
-- the time up to which events have been dropped to make room; and `ids`, once it has been merged.

local EVENT = '<c4dddHc0Hc0' -- a nonce, its time, when it was received, its value, label and item
local MOST_NAMES, MOST_ITEMS, KEPT_EVENTS = $most_names, $most_items, $kept_events

local function make_room(habits)
  local count, stalest = 0, nil
  for label, habit in pairs(habits) do
    count, stalest = count + 1, stalest and habits[stalest][3] <= habit[3] and stalest or label
  end
  if count >= MOST_NAMES then
    habits[stalest] = nil
  end
end

local function add_to_habits(habits, time, value, label, item)
  if not habits[label] then
    make_room(habits)
    habits[label] = { 0, 0, time, {} }
  end
  local habit = habits[label]
  if item ~= '' then
    local items, is_latest = {}, time >= habit[3]
    for _, other in ipairs(habit[4]) do
      items[#items + 1] = other ~= item and other or nil
    end
    table.insert(items, is_latest and 1 or #items + 1, item)
    habit[4], items[MOST_ITEMS + 1] = items, nil
  end
  habit[1], habit[2], habit[3] = habit[1] + 1, habit[2] + value, math.max(habit[3], time)
end

-- Drops a record's events that were received before `since` or are too many, and adds up the rest.
local function trim(record, since)
  local fields, events, dropped = redis.call('HGETALL', record), {}, {}
  for i = 1, #fields, 2 do
    if #fields[i] == $mark_bytes then
      local event = { struct.unpack(EVENT, fields[i + 1]) }
      event.mark = fields[i]
      table.insert(event[3] < since and dropped or events, event[3] < since and event.mark or event)
    end
  end
  table.sort(events, function(one, other) return one[2] < other[2] end)
  local habits, oldest, surplus = {}, clock_us(), #events - KEPT_EVENTS
  for at, event in ipairs(events) do
    if at <= surplus then
      dropped[#dropped + 1] = event.mark
    else
      add_to_habits(habits, event[2], event[4], event[5], event[6])
      oldest = math.min(oldest, event[3])
    end
  end
  in_pieces('HDEL', record, dropped)
  redis.call('HSET', record, 'habits', cmsgpack.pack(habits), 'oldest', digits(oldest))
  if surplus > 0 then
    redis.call('HSET', record, 'floor', digits(events[surplus][2]))
  end
end
