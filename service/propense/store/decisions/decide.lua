#!lua
-- Stores decisions that close in one second, and counts those that are not deferred.
-- KEYS: those of keys.for_deciding, the bucket, then each decision's key and its unit's visits, of
--       which it may lack either.
-- ARGV: arm limit, second, the packed digests and values that the decisions share, then for each
--       decision its token, its record, and a text. That is a byte of flags, for a key (1), a unit (2)
--       and a place in the holdout's order (4); the bits of the capped arms that it left out; any
--       such place; and the tokens that its key and its unit may give up, as Held.release has them.
-- Replies for each: 1 stored, 0 draw again, 2 no room, what overlooked_caps gives, or what already
-- has arms: {'key', summary}, {'unit', summary, origin}, or {'unseen', summary, origin} if the unit has yet to see them.

-- Whether there is room must not depend on the arm that was drawn, so no record's size counts here.
local is_welcome = has_room(held_bytes + (sticky_for > 0 and UNIT_COST * redis.call('HLEN', UNITS) or 0))
local moving_through = tonumber(settings[10]) or 0
local replies, next_key = {}, DECIDING_KEYS + 2
for i = 4, #ARGV, 3 do
  local token, record, flags, left_out = ARGV[i], ARGV[i + 1], struct.unpack('<BI4', ARGV[i + 2])
  local place = flags >= 4 and ARGV[i + 2]:sub(6, 17) or ''
  local page, replaces, key, visits = read_page(token, record), ARGV[i + 2]:sub(6 + #place), nil, nil
  if flags % 2 == 1 then
    key, next_key = KEYS[next_key], next_key + 1
  end
  if flags % 4 >= 2 then
    visits, next_key = KEYS[next_key], next_key + 1
  end

  local current = page[1].version == live_version and page.closes_at_us > now and page.decided_at > moving_through
  local reply = not current and 0 or arms_of_key(key, replaces) or (page.unit and arms_of_unit(page, replaces))
  reply = reply or overlooked_caps(page, left_out) or (is_welcome and 1 or 2)
  if reply ~= 1 then
    -- This may be a resend of a write that went through.
    reply = (redis.call('HEXISTS', bucket, token) == 1 or packed_get(STUBS, token)) and 1 or reply
  elseif redis.call('HSETNX', bucket, token, record) == 1 then
    store(page, key, visits, place)
  end
  replies[#replies + 1] = reply
end

if added_bytes > 0 then
  store_shared()
  count_bytes()
  save_cap_counts()
  save_standing()
  save_blocks()
  save_counts(ARGV[1])
elseif born and not is_welcome then
  redis.call('HSET', KEYS[1], 'no_room_at', digits(now))
end
return replies
