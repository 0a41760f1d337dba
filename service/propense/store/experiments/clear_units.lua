#!lua flags=allow-oom
-- Frees some of the sticky units and the stays whose time is up. Replies 1 if there may be more.
-- KEYS: those of keys.for_deciding.
local AT_ONCE = 500
local cutoff = digits(math.max(now - sticky_for, 0))
local over = redis.call('ZRANGE', UNIT_TIMES, 0, cutoff, 'BYSCORE', 'LIMIT', 0, AT_ONCE)
for _, unit in ipairs(over) do
  unbind(unit)
end
return (clear_ended_stays(AT_ONCE) or #over == AT_ONCE) and 1 or 0
