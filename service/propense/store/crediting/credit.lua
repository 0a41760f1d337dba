#!lua flags=allow-oom
-- Credits some events, counts what became of them, and stores the units' notes, all in one step.
-- KEYS: those of keys.for_deciding, the counts of events, the waiting units, then notes and buckets.
-- ARGV: the most rewards for a decision; the revision that this follows; the id of the queue that it
--       reaches; the time before which no event is left to credit; the number of units; for each its
--       id, its notes, their life in milliseconds and when to look again or ""; and then the events.
--       An event is its name, what it was counted as, what it counts as unless Redis refuses it, its
--       time, when it was received, any id for its credits, and their number. A credit is the place
--       of its bucket in KEYS, its token, its packed value, its arm, and its metric or "".
-- Replies 0 if the revision has moved on.
local COUNTS, WAITING, FIRST_NOTES = KEYS[DECIDING_KEYS + 1], KEYS[DECIDING_KEYS + 2], DECIDING_KEYS + 3
local REASONS = { recorded = 'matched', late = 'late', duplicate = 'already_rewarded', range = 'out_of_range' }
local revision, takes_events = unpack(redis.call('HMGET', KEYS[1], 'events_revision', 'credited_at'))
if not takes_events or (revision or '0') ~= ARGV[2] then
  return 0
end
redis.call('HSET', KEYS[1], 'events_revision', digits(ARGV[2] + 1), 'events_through', ARGV[3], 'credited_at', ARGV[4])

local at = 6
for i = 1, tonumber(ARGV[5]) do
  local unit, notes, life, due_at = unpack(ARGV, at, at + 3)
  if notes ~= '' then
    redis.call('SET', KEYS[FIRST_NOTES + i - 1], notes, 'PX', life)
  end
  if due_at ~= '' then
    redis.call('ZADD', WAITING, due_at, unit)
  else
    redis.call('ZREM', WAITING, unit)
  end
  at = at + 4
end

local moves = {}
local function count(reason, name, by)
  moves[reason .. ' ' .. name] = (moves[reason .. ' ' .. name] or 0) + by
end
while at <= #ARGV do
  local name, before, reason, time, received, id, credits = unpack(ARGV, at, at + 6)
  local event, outcome = { time = tonumber(time), received = tonumber(received) }, nil
  at = at + 7
  for _ = 1, tonumber(credits) do
    local bucket, token, sent, arm, metric = unpack(ARGV, at, at + 4)
    local reply = record_reward(KEYS[tonumber(bucket)], token, sent, false, arm, metric ~= '' and metric, id ~= '' and id, event)
    outcome = outcome == 'matched' and outcome or REASONS[reply[1] or reply] or 'refused'
    at = at + 5
  end
  if before ~= 'matched' and reason ~= '' then
    count(reason == 'matched' and outcome or reason, name, 1)
    if before ~= '' then
      count(before, name, -1)
    end
  end
end
for field, by in pairs(moves) do
  redis.call('HINCRBY', COUNTS, field, by)
end
save_rewards()
return 1
