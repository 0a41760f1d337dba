#!lua flags=no-writes
-- How far the archiver has come with an experiment.  KEYS: meta, unmoved, recalls.
local series, archived = unpack(redis.call('HMGET', KEYS[1], 'series', 'archived'))
local unmoved = redis.call('ZRANGE', KEYS[2], 0, 0, 'WITHSCORES')[2]
return { series, archived or 0, math.min(tonumber(unmoved) or math.huge, clock_us()), clock_us(), redis.call('EXISTS', KEYS[3]) }
