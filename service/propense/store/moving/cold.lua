-- Short strings that belong to moved decisions: a caller's key, and a unit's visits. Each is taken
-- out of its own Redis key and packed into the experiment's `cold` map, with the second in which it
-- expires. It follows packed.lua.

local has_cold
at_start(function()
  has_cold = nil
end)

local function cold_key(key)
  local digest = redis.sha1hex(key)
  return struct.pack('>I4I4', tonumber(digest:sub(1, 8), 16), tonumber(digest:sub(9, 16), 16))
end

local function cold_ends_at_us(entry)
  return struct.unpack('<I4', entry) * 1e6
end

local function cold_entry(cold, key)
  has_cold = has_cold or redis.call('EXISTS', cold)
  return has_cold == 1 and packed_get(cold, cold_key(key))
end

-- The value that was frozen from a key, and when it expires in milliseconds.
local function cold_get(cold, key)
  local entry = cold_entry(cold, key)
  if entry and cold_ends_at_us(entry) > clock_us() then
    return entry:sub(5), digits(cold_ends_at_us(entry) / 1000)
  end
end

local function cold_remove(cold, key)
  if cold_entry(cold, key) then
    packed_set(cold, cold_key(key), nil)
  end
end

local function freeze(cold, key, value)
  packed_set(cold, cold_key(key), struct.pack('<I4', math.ceil(redis.call('PEXPIRETIME', key) / 1000)) .. value)
  redis.call('DEL', key)
end

-- A unit's visits begin with the time of its first, which that entry has too; see visits.lua.
local LONGEST_COLD_VISITS = 400
local function freeze_visits(cold, key)
  local visits = redis.call('STRLEN', key) <= LONGEST_COLD_VISITS and redis.call('GET', key)
  if visits then
    freeze(cold, key, visits:sub(9))
  end
end

local function cold_visits(cold, key)
  local entries, ends_at = cold_get(cold, key)
  return entries and entries:sub(TOKEN_BYTES + 1, TOKEN_BYTES + 8) .. entries, ends_at
end
