#!lua
-- Learns rows of a log, each at most once. A row comes as a record whose default is its reward,
-- and it stands for one over its propensity.
-- KEYS: meta, stats, touched, backlog, seeds, taught.
-- ARGV: the version that the records are of, arm limit, most rows to remember, a nonce, then for
--       each row its token, whose last 8 bytes are its digest, its record, and what is to learn it.
-- Replies the number that were new to something, or 'stale', 'full' or 'no room'.
local COUNTS, MODELS = 1, 6 -- Learners, in store/learning/backlog.py
local state = redis.call('HMGET', KEYS[1], 'born', 'version', 'taught')
local last = redis.call('HMGET', KEYS[6], 'nonce', 'reply')
if last[1] == ARGV[4] then
  return tonumber(last[2])
elseif not state[1] or state[2] ~= ARGV[1] then
  return 'stale'
elseif (tonumber(state[3]) or 0) >= tonumber(ARGV[3]) then
  return 'full'
elseif not has_room(held_bytes) then
  return 'no room'
end

-- Notes that some learners know a row, and returns the flags of those to which it is new. A field
-- holds all the digests that start with its two bytes, each followed by its flags: 7 bytes a row,
-- where a set takes 60.
local added = 0
local function newly(digest, wanted)
  local field, rest = digest:sub(1, 2), digest:sub(3)
  local entries = redis.call('HGET', KEYS[6], field) or ''
  local at = entries:find(rest, 1, true)
  local had = at and entries:byte(at + 6) or 0
  local fresh = bit.band(wanted, bit.bnot(had))
  if fresh > 0 then
    added, at = added + (at and 0 or 1), at or #entries + 1
    local entry = rest .. string.char(had + fresh)
    redis.call('HSET', KEYS[6], field, entries:sub(1, at - 1) .. entry .. entries:sub(at + 7))
  end
  return fresh
end

local learned, taught_pulls = 0, {}
for i = 5, #ARGV, 3 do
  local fresh = newly(ARGV[i]:sub(-8), tonumber(ARGV[i + 2]))
  local page = read_page(ARGV[i], ARGV[i + 1])
  local arm, reward, slot = page[1].arm, page[1].default_reward, page[1].slot
  if bit.band(fresh, COUNTS) > 0 then
    local rows = 1 / page[1].propensity
    tally(arm, rows, rows * reward, rows * reward ^ 2, page.decided_at, nil, slot ~= '' and slot, HEAD_START)
    taught_pulls[arm] = (taught_pulls[arm] or 0) + rows
  end
  if bit.band(fresh, MODELS) > 0 then
    teach(page, 1, bit.band(bit.bnot(fresh), MODELS), '')
  end
  learned = learned + math.min(fresh, 1)
end

for arm, pulls in pairs(taught_pulls) do
  local given = redis.call('HGET', KEYS[5], arm) or string.rep('\0', 32)
  local earlier = #given > 32 and struct.unpack('<d', given, 33) or 0
  redis.call('HSET', KEYS[5], arm, given:sub(1, 32) .. struct.pack('<d', earlier + pulls))
end
redis.call('HINCRBY', KEYS[1], 'taught', added)
redis.call('HSET', KEYS[6], 'nonce', ARGV[4], 'reply', learned)
save_counts(ARGV[2])
return learned
