-- Reads a decision's record. store/decisions.py fills in the layout, from the Decision class.

local TAG, HEAD = '$tag', '$head'

local function closes_at_us(token)
  return (struct.unpack('>I8', token))
end

-- The fields of a record's head by name, and its offer. Each call gives the same table, refilled.
local read = {}
local function read_decision(token, record)
  local is_format_1 = record:sub(1, #TAG) ~= TAG
  local start, body = is_format_1 and 1 or #TAG + 1, nil
  $head_fields, body = struct.unpack(HEAD, record, start)
  read.token, read.record, read.head_start, read.head_end = token, record, start, body - 1
  read.closes_at_us = closes_at_us(token)
  -- `taught` is how much of the record a contextual model needs, if there is one.
  if is_format_1 then
    local offer, key, context, features, rest = struct.unpack('<c13HII', record, body)
    read.offer, read.taught = offer, features > 0 and rest - 1 + key + context + features
  else
    local offer, teaches, length, rest = struct.unpack('<c13BI', record, body)
    read.offer, read.taught = offer, teaches == 1 and rest - 1 + length
  end
  return read
end

local function token_and_head(decision)
  return decision.token .. decision.record:sub(decision.head_start, decision.head_end)
end

-- Counts a decision's pull at its default reward or, given a `reward`, corrects that.
local events, earned = {}, 0
local function count(decision, reward)
  local default, decided_at = decision.default_reward, decision.closes_at_us - decision.window_us
  if reward then
    tally(decision.arm, 0, reward - default, reward ^ 2 - default ^ 2, decided_at)
  else
    tally(decision.arm, 1, default, default ^ 2, decided_at, decision.window_us)
  end
  earned = earned + (reward and reward - default or default)
  if decision.taught then -- see store/backlog.py
    local prefix = struct.pack('<BdI', reward and 0 or 1, reward or 0, decision.taught)
    events[#events + 1] = prefix .. decision.token .. decision.record:sub(1, decision.taught)
  end
end

-- Writes all that was counted, and says whether any arm was new. KEYS[4] is the backlog.
local function save_counts()
  if #events > 0 then
    redis.call('RPUSH', KEYS[4], 'L' .. table.concat(events))
  end
  if earned ~= 0 then
    redis.call('HINCRBYFLOAT', KEYS[1], 'earned', earned)
  end
  return apply_changes()
end
