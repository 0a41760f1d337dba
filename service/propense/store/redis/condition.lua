#!lua flags=allow-oom
-- The bytes that this server uses and may use, and whether a write has lately been acknowledged
-- without all of its replicas.  KEYS: its key of Link.primaries.
local used, most = memory()
return { used, most, redis.call('STRLEN', KEYS[1]) }
