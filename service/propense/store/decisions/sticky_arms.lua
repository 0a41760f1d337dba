#!lua flags=no-writes
-- Replies the summary of the arms that a unit keeps, if it has any.
-- KEYS: those of keys.for_deciding.  ARGV: the unit's digest.
local held = stored_binding(ARGV[1])
return is_binding(ARGV[1], held) and held.summary
