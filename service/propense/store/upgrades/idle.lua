#!lua flags=no-writes
-- The seconds since KEYS[1] was last used, or nothing if there is no such key or Redis will not say.
local idle = redis.pcall('OBJECT', 'IDLETIME', KEYS[1])
return type(idle) == 'number' and idle
