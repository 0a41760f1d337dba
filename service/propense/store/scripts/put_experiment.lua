#!lua
-- Creates or changes an experiment. Versions keep rising across a deletion, so that a version
-- in the log means one configuration; `born` is the first version of the present life.
-- KEYS: meta.  ARGV: config, half-life in microseconds or "".  Replies 1 if it was created.
local previous = redis.call('HGET', KEYS[1], 'config')
if previous == ARGV[1] then
  return 0
end

local version = redis.call('HINCRBY', KEYS[1], 'version', 1)
local now = digits(now_us())
redis.call('HSET', KEYS[1], 'config', ARGV[1], 'half_life', ARGV[2], 'changed_at', now)
redis.call('HSETNX', KEYS[1], 'series', now)
return redis.call('HSETNX', KEYS[1], 'born', version)
