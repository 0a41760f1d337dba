#!lua flags=allow-oom
-- Frees a unit's visits. If any of its decisions may have been moved, it asks the archiver to erase
-- the unit from their files.  KEYS: meta, erasures, the cold map, the unit's visits.  ARGV: the unit.
-- The unit's entry in `erasures` is the time of its first decision, and that of this request.
local LAG = 60e6 -- by which a decision's own time may trail that of its visit
local visits = redis.call('GET', KEYS[4]) or cold_visits(KEYS[3], KEYS[4])
local has_files, moving_through = unpack(redis.call('HMGET', KEYS[1], 'filing', 'moving'))
if visits and has_files and struct.unpack('<d', visits) - LAG <= tonumber(moving_through) then
  local first = struct.unpack('<d', redis.call('HGET', KEYS[2], ARGV[1]) or visits) - LAG
  redis.call('HSET', KEYS[2], ARGV[1], struct.pack('<dd', first, clock_us()))
  redis.call('HDEL', KEYS[1], 'holder', 'held_until') -- An archiver may have read the unit's rows.
end
redis.call('DEL', KEYS[4])
cold_remove(KEYS[3], KEYS[4])
save_blocks()
return 1
