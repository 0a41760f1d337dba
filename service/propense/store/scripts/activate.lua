#!lua
-- Counts deferred decisions as shown, with any rewards that came before.
-- KEYS: meta, stats, touched, backlog, seeds, units, unit times, then a bucket for each decision.
-- ARGV: arm limit, then (token, nonce) for each decision.
-- An activation is kept as its nonce, its time, and whether it turned out to be a repeat.

-- Binds the unit to these arms, and says whether it had already seen any. Whether a draw counts
-- must not depend on the arm that it gave.
local function is_repeat(page)
  local held, seen = arms_of(page[1].sticky)
  local at, same = 21, seen
  for i = 1, page.slots do
    if same and at <= #held then
      local head = { struct.unpack(HEAD, held, at) }
      same, at = head[#head - 1] == page[i].arm, select(2, struct.unpack('<xxxxHc0', held, head[#head]))
    end
  end
  if not same then
    bind(page, true)
  end
  return seen and page.source == 'drawn'
end

local function activate(bucket, token, nonce)
  local record, earlier = unpack(redis.call('HMGET', bucket, token, 'a' .. token))
  if earlier and earlier:sub(1, 8) == nonce then
    return 'recorded'
  end
  local refused = refusal(token, record)
  if refused then
    return refused
  end
  local page = read_page(token, record)
  if earlier or not page.deferred then
    return 'duplicate'
  end

  -- The log of a deleted experiment still gets its decisions; a successor's arms do not.
  local counts = born and page[1].version >= born
  local repeats = counts and page[1].sticky ~= '' and is_repeat(page)
  redis.call('HSET', bucket, 'a' .. token, nonce .. struct.pack('<dB', now, repeats and 1 or 0))
  if counts then
    page.is_learned = page.is_learned and not repeats
    count_pulls(page)
    for place = 1, page.slots do
      local outcome = redis.call('HGET', bucket, outcome_field(token, place))
      if outcome then
        count_reward(page, place, (struct.unpack('<d', outcome)))
      end
    end
  end
  return 'recorded'
end

local replies = {}
for i = 1, (#ARGV - 1) / 2 do
  replies[i] = activate(KEYS[7 + i], ARGV[2 * i], ARGV[2 * i + 1])
end
save_counts(ARGV[1])
return replies
