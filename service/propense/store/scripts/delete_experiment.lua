#!lua flags=allow-oom
-- Stops an experiment and drops what it learned. Its open decisions stay until archived.
-- KEYS: meta, stats, touched.  Replies 1 if there was one.
redis.call('UNLINK', KEYS[2], KEYS[3])
return math.min(1, redis.call('HDEL', KEYS[1], 'config', 'born', 'decisions'))
