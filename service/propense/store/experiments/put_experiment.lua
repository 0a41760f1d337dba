#!lua flags=allow-oom
-- Creates or changes an experiment, and keeps the version. Versions keep rising across a deletion,
-- so that a version in the log means one configuration; `born` is the first of the present life.
-- A full Redis allows it, since a change may be the way out.
-- KEYS: meta, stats, touched, backlog, seeds, versions, the sample of keys, the outbox, the shift,
--       a trial's standing.
-- ARGV: config, half-life in microseconds or "", the version that it must replace (0 for none) or
--       "" for any, source, the packed limits on versions, each outcome's blank value, the packed
--       times that are unpacked below, a sticky unit's time in microseconds, the most such units, a nonce,
--       "trial" if this starts one, or "1" if sides go on being compared, or "", the checksums of
--       the policies whose sticky units are to draw again, its audit entry, "1" if the visitor can
--       sway the choice, the caps on counts or "", the most arms to remember, "1" if workers can
--       decide without the arms' totals, then (arm, packed counts) for each initial count.
-- Replies created, changed, same, stale or draining, and the live version.
local meta, seeds, versions = KEYS[1], KEYS[5], KEYS[6]
local state = redis.call('HMGET', meta, 'config', 'version', 'changed_at', 'nonce', 'born')
local live = state[1] and state[2] or '0'
if state[1] and state[4] == ARGV[10] then -- a resend
  return { state[5] == live and 'created' or 'changed', live }
elseif state[1] == ARGV[1] then
  return { 'same', live }
elseif ARGV[3] ~= '' and ARGV[3] ~= live then
  return { 'stale', live }
elseif redis.call('HEXISTS', meta, 'closed_early') == 1 then
  return { 'draining', live }
end

local version = redis.call('HINCRBY', meta, 'version', 1)
-- Workers notice a new configuration by `changed_at`, so it must rise even if the clock does not.
local changed_at = digits(math.max(now, (tonumber(state[3]) or 0) + 1))
redis.call('HSET', meta, 'config', ARGV[1], 'half_life', ARGV[2], 'changed_at', changed_at)
local window, reward_window, remembers_for, takes_events = struct.unpack('<dddB', ARGV[7])
-- Rewards that were late for an earlier window say nothing of this one.
local was = redis.call('HMGET', meta, 'window', 'reward_window ' .. live, 'late', 'rewards')
if state[1] and (tonumber(was[1]) ~= tonumber(digits(window)) or tonumber(was[2] or was[1]) ~= tonumber(digits(reward_window))) then
  redis.call('HSET', meta, 'window_since', version, 'window_set_at', changed_at, 'earlier_late', was[3] or 0, 'earlier_rewards', was[4] or 0)
end
redis.call('HSET', meta, 'blanks', ARGV[6], 'window', digits(window), 'remembers_for', digits(remembers_for))
if reward_window < window then
  redis.call('HSET', meta, 'uneven', 1, 'reward_window ' .. version, digits(reward_window))
end
-- The archiver waits for the events to be credited, if this field is there.
if takes_events == 0 then
  redis.call('HDEL', meta, 'credited_at')
elseif redis.call('HSETNX', meta, 'credited_at', digits(now)) == 1 then
  redis.call('HSET', meta, 'events_through', digits(clock_us())) -- Earlier ones are history only.
  redis.call('HINCRBY', meta, 'events_revision', 1)
end
redis.call('HSET', meta, 'sticky_for', ARGV[8], 'most_units', ARGV[9], 'nonce', ARGV[10])
redis.call('HSET', meta, 'most_arms', ARGV[16], 'needs_no_counts', ARGV[17])
redis.call('HSET', meta, 'compares', ARGV[11] ~= '' and 1 or 0)
if ARGV[11] ~= '1' then
  redis.call('UNLINK', KEYS[7], KEYS[10])
end
if ARGV[12] ~= '' then
  local withdrawn = redis.call('HGET', meta, 'withdrawn') or ''
  for at = 1, #ARGV[12], 4 do
    withdrawn = withdrawn .. ARGV[12]:sub(at, at + 3) .. struct.pack('<I4', version - 1)
  end
  redis.call('HSET', meta, 'withdrawn', withdrawn:sub(-8 * 256))
end
if ARGV[15] ~= '' then
  redis.call('HSET', meta, 'count_caps', ARGV[15])
else
  redis.call('HDEL', meta, 'count_caps')
end
if ARGV[14] == '1' then
  redis.call('HSET', meta, 'personal', 1)
end
redis.call('ZADD', KEYS[8], changed_at, ARGV[13]:sub(1, -2) .. ',"version":' .. version .. '}')
redis.call('HSETNX', meta, 'series', digits(now))
redis.call('HSET', versions, version, digits(now) .. '\n' .. ARGV[4] .. '\n' .. ARGV[1])

-- The oldest versions go once they are too many or too large. Earlier releases kept no total.
local most, most_bytes, least = struct.unpack('<ddd', ARGV[5])
local count, counted = redis.call('HLEN', versions), redis.call('HMGET', meta, 'sized', 'size')
local is_counted = count > 1 and tonumber(counted[1]) == version - 1
local size = is_counted and tonumber(counted[2]) or 0
for number = is_counted and version or version - count + 1, version do
  size = size + redis.call('HSTRLEN', versions, number)
end
while count > most or (size > most_bytes and count > least) do
  size = size - redis.call('HSTRLEN', versions, version - count + 1)
  redis.call('HDEL', versions, version - count + 1)
  count = count - 1
end
redis.call('HSET', meta, 'sized', version, 'size', size)

-- A new half-life applies only from now on. So the last hundred are kept, each with its end.
if not state[1] then
  redis.call('HDEL', meta, 'ended_half_lives')
elseif (tonumber(ARGV[2]) or math.huge) ~= half_life then
  redis.call('UNLINK', KEYS[9]) -- It is a point in sums that do not fade.
  local periods = ended .. struct.pack('<dd', now, half_life)
  redis.call('HSET', meta, 'ended_half_lives', periods:sub(-100 * 16))
end

-- Only the difference from an arm's earlier counts is added, as of when those were given.
for i = 18, #ARGV, 2 do
  local arm, earlier = ARGV[i], redis.call('HGET', seeds, ARGV[i])
  local pulls, sum, squares = struct.unpack('<ddd', ARGV[i + 1])
  local given_at, taught = now, ''
  if earlier and redis.call('HEXISTS', KEYS[2], arm) == 1 then
    local old_pulls, old_sum, old_squares, at = struct.unpack('<dddd', earlier)
    pulls, sum, squares = pulls - old_pulls, sum - old_sum, squares - old_squares
    given_at, taught = at > 0 and at or now, earlier:sub(33)
  end
  tally(arm, pulls, sum, squares, given_at, nil, nil, INITIAL)
  redis.call('HSET', seeds, arm, ARGV[i + 1] .. struct.pack('<d', given_at) .. taught)
end
apply_changes()

if redis.call('HSETNX', meta, 'born', version) == 0 then
  return { 'changed', version }
end
redis.call('HSET', meta, 'rewarded_at', digits(now))
return { 'created', version }
