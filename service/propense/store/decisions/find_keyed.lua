#!lua flags=no-writes
-- The summary of each key's open decision.  KEYS: those keys.
return redis.call('MGET', unpack(KEYS))
