#!lua flags=allow-oom
-- Adds, replaces or deletes some different items, and appends that to the catalogue's changes.
-- KEYS: those of keys.catalogue.
-- ARGV: the packed changes; the most items; when these items are copies, the revision through which
--       they are to be the latest, or else ""; then for each its id, and its state with its JSON.
-- An item's entry is its state, its place, when it was added, the revision that last had it, and
-- its JSON. A change is its revision, whether it is of copies, the number of its rows, each row's
-- place (0 for none) and time of adding, and the packed changes.
-- Replies how many of the items were there before, or else no_room or full.
local META, ITEMS, CHANGES, FREE = unpack(KEYS)
local HEAD, DELETED, AVAILABLE = '<BI4dd', 0, 2
local REUSED_AFTER = 86400e6 -- by when no retriever knows a deleted item's place
local count, copies_through = (#ARGV - 3) / 2, tonumber(ARGV[3])
local revision = math.max(clock_us(), (tonumber(redis.call('HGET', META, 'revision')) or 0) + 1)

local entries, new = {}, 0
for i = 1, count do
  entries[i] = redis.call('HGET', ITEMS, ARGV[2 + 2 * i])
  new = new + ((entries[i] or copies_through or ARGV[3 + 2 * i]:byte() == DELETED) and 0 or 1)
end
if new > 0 and free_bytes() <= 0 then
  return 'no_room'
elseif new > 0 and redis.call('HLEN', ITEMS) + new > tonumber(ARGV[2]) then
  return 'full'
elseif new == 0 and redis.call('EXISTS', META) == 0 then
  return 0
end

local function new_place()
  local oldest = redis.call('LINDEX', FREE, 0)
  local is_free = oldest and struct.unpack('<d', oldest) + REUSED_AFTER < revision
  if oldest and (is_free or redis.call('LLEN', FREE) > tonumber(ARGV[2])) then
    return (struct.unpack('<I4', redis.call('LPOP', FREE), 9))
  end
  return redis.call('HINCRBY', META, 'places', 1)
end

local rows, known, available = {}, 0, 0
for i, entry in ipairs(entries) do
  local id, sent = ARGV[2 + 2 * i], ARGV[3 + 2 * i]
  local state, was, place, added_at, changed_at = sent:byte(), DELETED, 0, revision / 1e6, 0
  if entry then
    was, place, added_at, changed_at = struct.unpack(HEAD, entry)
  end
  if copies_through and (not entry or changed_at > copies_through) then
    place = 0
  elseif state ~= DELETED then
    place = entry and place or new_place()
    redis.call('HSET', ITEMS, id, struct.pack(HEAD, state, place, added_at, revision) .. sent:sub(2))
  elseif entry then
    redis.call('HDEL', ITEMS, id)
    redis.call('RPUSH', FREE, struct.pack('<dI4', revision, place))
  end
  if place > 0 then
    known = known + (entry and 1 or 0)
    available = available + (state == AVAILABLE and 1 or 0) - (was == AVAILABLE and 1 or 0)
  end
  rows[i] = struct.pack('<I4d', place, added_at)
end
if known + new > 0 then
  local head = struct.pack('<dBH', revision, copies_through and 1 or 0, count)
  redis.call('ZADD', CHANGES, digits(revision), head .. table.concat(rows) .. ARGV[1])
  redis.call('HSETNX', META, 'born', digits(revision))
  redis.call('HSET', META, 'revision', digits(revision))
  redis.call('HINCRBY', META, 'available', digits(available))
  redis.call('HINCRBY', META, 'rows', count)
end
return known
