-- Placed at the top of every script. It has what is the same throughout one call.

-- Arguments that are too many for one command come as one; see Script in store/redis/script.py.
local KEYS, ARGV = KEYS, ARGV
if ARGV[1] == '\0joined' then
  local joined, at = ARGV[2], 1
  ARGV = {}
  while at <= #joined do
    ARGV[#ARGV + 1], at = struct.unpack('<I4c0', joined, at)
  end
end

local TOKEN_BYTES = 20
-- The field in which a bucket has its size. It looks like a field of a decision that closed long
-- ago, so scans pass over it.
local BUCKET_SIZE = 's' .. string.rep('\0', TOKEN_BYTES)

-- A whole number as text. Lua would print a large one with an exponent.
local function digits(number)
  return string.format('%d', number)
end

local called_at_us
local function clock_us()
  if not called_at_us then
    local time = redis.call('TIME')
    called_at_us = time[1] * 1000000 + time[2]
  end
  return called_at_us
end

-- The bytes that this server uses and may use. Both are 0 if it will not tell.
local used_bytes, most_bytes
local function memory()
  if not used_bytes then
    local info = redis.pcall('INFO', 'memory')
    local function figure(name)
      local _, at = string.find(type(info) == 'string' and info or '', '\n' .. name .. ':', 1, true)
      return at and tonumber(info:match('^%d+', at + 1)) or 0
    end
    used_bytes, most_bytes = figure('used_memory') - figure('mem_not_counted_for_evict'), figure('maxmemory')
    most_bytes = most_bytes > 0 and most_bytes or figure('total_system_memory')
  end
  return used_bytes, most_bytes
end
