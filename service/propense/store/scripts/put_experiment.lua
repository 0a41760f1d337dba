#!lua
-- Creates or changes an experiment, and keeps the version. Versions keep rising across a deletion,
-- so that a version in the log means one configuration; `born` is the first of the present life.
-- KEYS: meta, stats, touched, lessons, versions, seeds.
-- ARGV: config, half-life in microseconds or "", the version that it must replace (0 for none) or
--       "" for any, source, versions to keep, then (arm, packed counts) for each initial count.
-- Replies created, stored or stale, and the live version.
local meta, versions, seeds = KEYS[1], KEYS[5], KEYS[6]
local state = redis.call('HMGET', meta, 'config', 'version')
local live = state[1] and state[2] or '0'
local now = now_us()
-- The same again changes nothing, and may be a resend.
if state[1] == ARGV[1] then
  return { 'stored', live }
elseif ARGV[3] ~= '' and ARGV[3] ~= live then
  return { 'stale', live }
end

local version = redis.call('HINCRBY', meta, 'version', 1)
redis.call('HSET', meta, 'config', ARGV[1], 'half_life', ARGV[2], 'changed_at', digits(now))
redis.call('HSETNX', meta, 'series', digits(now))
redis.call('HSET', versions, version, digits(now) .. '\n' .. ARGV[4] .. '\n' .. ARGV[1])
redis.call('HDEL', versions, version - ARGV[5])

-- Only the difference from an arm's earlier counts is added, as of when those were given.
local changes, half_life = {}, half_life_us()
for i = 6, #ARGV, 2 do
  local arm, earlier = ARGV[i], redis.call('HGET', seeds, ARGV[i])
  local pulls, sum, squares = struct.unpack('<ddd', ARGV[i + 1])
  local given_at = now
  if earlier and redis.call('HEXISTS', KEYS[2], arm) == 1 then
    local old_pulls, old_sum, old_squares, at = struct.unpack('<dddd', earlier)
    pulls, sum, squares, given_at = pulls - old_pulls, sum - old_sum, squares - old_squares, at
  end
  tally(changes, arm, pulls, sum, squares, 2 ^ ((given_at - now) / half_life))
  redis.call('HSET', seeds, arm, ARGV[i + 1] .. struct.pack('<d', given_at))
end
add_to_stats(KEYS[2], KEYS[3], changes, now)

if redis.call('HSETNX', meta, 'born', version) == 0 then
  return { 'stored', version }
end
redis.call('HSET', meta, 'rewarded_at', digits(now))
return { 'created', version }
