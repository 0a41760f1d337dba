#!lua flags=allow-oom
-- Stores what was learned and removes the entries that taught it, in one step. It applies only on
-- top of the revision that the learner started from, so nothing is learned twice.
-- KEYS: meta, backlog, parts, changes, staged, examples, stale.
-- ARGV: born, revision, entries learned, the time from which to fade or "", the time at which to
--       look again or "", the attempt whose staged parts count or "", the number of parts, when
--       the backlog was read to its end or "", since when the fit has been behind or "", then
--       (name, value) for each changed part and each changed example, with "" for one that is gone.
-- Replies with the new revision and the number of values left to sweep, or nil.
local parts = KEYS[3]
local state = redis.call('HMGET', KEYS[1], 'born', 'revision')
local has_staged = ARGV[6] ~= ''
if state[1] ~= ARGV[1] or (state[2] or '0') ~= ARGV[2] then
  return false
elseif has_staged and redis.call('HGET', parts, 'staging') ~= ARGV[6] then
  return false
end

-- A revision is a time, so that one which a failover lost is never given out again.
local revision = digits(math.max(now_us(), ARGV[2] + 1))
local names, stale, replaced, fresh, changed, gone = {}, {}, {}, {}, {}, {}
local function push(list, first, second)
  list[#list + 1] = first
  list[#list + 1] = second
end

-- A staged part stays where it is, and the field "at:NAME" says where that is.
for _, field in ipairs(redis.call('SMEMBERS', KEYS[5])) do
  if has_staged then
    local name = field:sub(#ARGV[6] + 3)
    push(names, 'at:' .. name)
    push(fresh, 'at:' .. name, field)
    push(changed, revision, name)
    push(stale, name)
  else
    push(stale, field)
  end
end
local first_example = 10 + 2 * ARGV[7]
for i = 10, first_example - 1, 2 do
  push(names, 'at:' .. ARGV[i])
  push(replaced, ARGV[i], 'at:' .. ARGV[i])
  if ARGV[i + 1] == '' then
    push(gone, ARGV[i])
  else
    push(fresh, ARGV[i], ARGV[i + 1])
    push(changed, revision, ARGV[i])
  end
end
for _, field in ipairs(#names > 0 and redis.call('HMGET', parts, unpack(names)) or {}) do
  push(stale, field or nil)
end
push(replaced, 'staging')
push(fresh, 'fades_from', ARGV[4])
push(fresh, 'due_at', ARGV[5])
in_pieces('SADD', KEYS[7], stale)
in_pieces('HDEL', parts, replaced)
in_pieces('HSET', parts, fresh)
in_pieces('ZREM', KEYS[4], gone)
in_pieces('ZADD', KEYS[4], changed)
redis.call('DEL', KEYS[5])

local kept, dropped = {}, {}
for i = first_example, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    push(dropped, ARGV[i])
  else
    push(kept, ARGV[i], ARGV[i + 1])
  end
end
in_pieces('HDEL', KEYS[6], dropped)
in_pieces('HSET', KEYS[6], kept)

redis.call('LTRIM', KEYS[2], ARGV[3], -1)
redis.call('HSET', KEYS[1], 'revision', revision)
if ARGV[9] == '' and redis.call('EXISTS', KEYS[2]) == 0 then
  redis.call('HDEL', KEYS[1], 'stale_since')
elseif ARGV[8] ~= '' then
  redis.call('HSET', KEYS[1], 'stale_since', ARGV[9] ~= '' and ARGV[9] or ARGV[8])
end
return { revision, redis.call('SCARD', KEYS[7]) }
