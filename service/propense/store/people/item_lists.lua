-- A unit's record also lists the items of its events, for each label, the latest last. An entry is
-- an item's code and the event's second, whose lowest bit says that its value was 0 or less. The
-- latest few are a field of their own, so that an event rewrites little.

local LABELS, LATEST, EARLIER = 'item labels', 'latest items ', 'earlier items '
local ITEM_BYTES, MOST_LATEST, MOST_LABELS, KEPT_ITEMS = 12, 32, 64, $kept_items

local function item_labels(record)
  return cmsgpack.unpack(redis.call('HGET', record, LABELS) or '\144')
end

local function items_of(record, label)
  local earlier, latest = unpack(redis.call('HMGET', record, EARLIER .. label, LATEST .. label))
  return (earlier or '') .. (latest or '')
end

-- The latest entry of each of the latest items, of those from the second `since` on.
local function thinned(entries, since)
  local seen, kept = {}, {}
  for at = #entries - ITEM_BYTES + 1, 1, -ITEM_BYTES do
    local code, second = struct.unpack('<c8I4', entries, at)
    if not seen[code] and #kept < KEPT_ITEMS and second >= since then
      seen[code], kept[#kept + 1] = true, entries:sub(at, at + ITEM_BYTES - 1):reverse()
    end
  end
  return table.concat(kept):reverse()
end

local function add_label(record, label)
  local labels = item_labels(record)
  if #labels == MOST_LABELS then
    local oldest = table.remove(labels, 1)
    redis.call('HDEL', record, EARLIER .. oldest, LATEST .. oldest)
  end
  labels[#labels + 1] = label
  redis.call('HSET', record, LABELS, cmsgpack.pack(labels))
end

-- A label's latest items with one more. The caller stores that.
local function with_item(record, label, latest, code, time, value)
  if not latest then
    add_label(record, label)
  elseif #latest >= MOST_LATEST * ITEM_BYTES then
    local all = items_of(record, label)
    redis.call('HSET', record, EARLIER .. label, #all > 1.5 * KEPT_ITEMS * ITEM_BYTES and thinned(all, 0) or all)
    latest = ''
  end
  return (latest or '') .. struct.pack('<c8I4', code, 2 * math.floor(time / 2e6) + (value > 0 and 0 or 1))
end

local function expire_items(record, since_us)
  for _, label in ipairs(item_labels(record)) do
    redis.call('HSET', record, EARLIER .. label, thinned(items_of(record, label), since_us / 1e6), LATEST .. label, '')
  end
end
