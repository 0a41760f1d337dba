#!lua flags=allow-oom
-- Notes that Redis's files hold something that has been erased.  KEYS: keys.ERASED.
return redis.call('SET', KEYS[1], 1)
