#!lua
-- Appends the running totals to each list that has no sample in its present step, unless nothing
-- has happened since its last. A sample has only the arms that were played most recently.
-- KEYS: meta, stats, touched, seeds, then the lists.
-- ARGV: arms in a sample, then (step in microseconds, samples to keep) for each list.
local state = redis.call('HMGET', KEYS[1], 'born', 'decisions', 'rewards', 'late', 'earned')
if not state[1] then
  return 0
end
local now = now_us()
local totals = struct.pack('<dddd', state[2] or 0, state[3] or 0, state[4] or 0, state[5] or 0)

local function number_in(packed, at)
  return packed and #packed > at and struct.unpack('<d', packed, at) or 0
end

-- Initial counts and taught rows are no traffic.
local function pulls_of(arm)
  local given = redis.call('HGET', KEYS[4], arm)
  return number_in(redis.call('HGET', KEYS[2], arm), 1) - number_in(given, 1) - number_in(given, 33)
end

local function sample() -- history.Sample
  local parts = { struct.pack('<d', now), totals }
  for _, arm in ipairs(redis.call('ZRANGE', KEYS[3], 0, ARGV[1] - 1, 'REV')) do
    parts[#parts + 1] = redis.sha1hex(arm):sub(1, 12) .. struct.pack('<d', pulls_of(arm))
  end
  return table.concat(parts)
end

local taken
for i = 5, #KEYS do
  local step, kept, last = ARGV[2 * i - 8], ARGV[2 * i - 7], redis.call('LINDEX', KEYS[i], -1)
  local due = not last or math.floor(struct.unpack('<d', last) / step) < math.floor(now / step)
  if due and not (last and last:sub(9, 40) == totals) then
    taken = taken or sample()
    redis.call('RPUSH', KEYS[i], taken)
    redis.call('LTRIM', KEYS[i], -kept, -1)
  end
end
return 1
