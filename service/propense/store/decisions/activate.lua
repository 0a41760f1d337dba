#!lua flags=allow-oom
-- Counts deferred decisions as shown, with any rewards that came before.
-- KEYS: those of keys.for_deciding, then a bucket for each decision.
-- ARGV: arm limit, then for each decision its token and a nonce. If "seen" follows the nonce, the
--       decision is activated only if its sticky unit has already seen its arms.
-- An activation is kept as its nonce, its time, whether it turned out to be a repeat, and the token
-- of the draw of any stay that it joined.

local function has_same_arms(page, held)
  local at, same = TOKEN_BYTES + 1, true
  for i = 1, page.slots do
    if same and at <= #held then
      local head = { struct.unpack(HEAD, held, at) }
      same, at = head[#head - 1] == page[i].arm, select(2, struct.unpack('<xxxxHc0', held, head[#head]))
    end
  end
  return same
end

-- Joins a page to its stay, or else binds its unit. Returns whether the unit had already seen arms,
-- and the token of the stay's draw. Any earlier arms make the page a repeat, even other arms:
-- whether a draw counts must not depend on the arm that it gave.
local function show_to_unit(page)
  local stay = read_stay(page.root)
  if stay or not page.unit then
    return stay ~= nil, stay and stay.token
  end
  local held = stored_binding(page.unit)
  local has_seen = is_binding(page.unit, held) and held.seen
  if page.source == 'drawn' and not has_seen then
    open_stay(page, now)
  end
  if not (has_seen and has_same_arms(page, held.summary)) then
    bind(page, true, held)
  end
  return has_seen
end

local function credit_earlier_values(bucket, page)
  local all_terms = { terms_of(page) }
  for metric, definition in pairs(cjson.decode(metric_definitions(page))) do
    all_terms[#all_terms + 1] = terms_of(page, metric, definition)
  end
  for _, terms in ipairs(all_terms) do
    for place = 1, page.slots do
      local field = outcome_field(page.token, place, terms.metric)
      local raw = raw_of(get_field(bucket, field))
      if raw then
        credit(bucket, page, place, terms, raw, raw, nil, nil, tonumber(get_field(bucket, count_field(field)) or 1))
      end
    end
  end
end

local function has_been_seen(page)
  local held = page.unit and stored_binding(page.unit)
  return held and held.seen and held.root == page.root
end

local function activate(bucket, token, sent)
  local page, nonce, needs_seen = read_decision(bucket, token), sent:sub(1, 8), #sent > 8
  local earlier = get_field(bucket, 'a' .. token)
  if earlier and earlier:sub(1, 8) == nonce then
    return 'recorded'
  end
  local refused = refusal(token, page)
  if refused then
    return refused
  end
  if earlier or not page.deferred or (needs_seen and not has_been_seen(page)) then
    return 'duplicate'
  end

  -- A deleted experiment's decision is still logged, but must not count for a new one of its name.
  local counts, repeats, draw_token = born and page[1].version >= born, false, nil
  if counts and page.root then
    repeats, draw_token = show_to_unit(page)
    repeats = repeats and page.source == 'drawn'
  end
  set_field(bucket, 'a' .. token, nonce .. struct.pack('<dB', now, repeats and 1 or 0) .. (draw_token or ''))
  if counts then
    page.is_learned = page.is_learned and not repeats
    count_pulls(page)
    stand_draw(page)
    credit_earlier_values(bucket, page)
  end
  return 'recorded'
end

local replies, count = {}, (#ARGV - 1) / 2
for i = 1, count do
  replies[i] = activate(KEYS[#KEYS - count + i], ARGV[2 * i], ARGV[2 * i + 1])
end
save_outcomes(ARGV[1])
return replies
