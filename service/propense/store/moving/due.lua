#!lua flags=no-writes
-- What the archiver has to do for an experiment's open decisions.
-- KEYS: meta, unmoved, recalls, erasures.
-- ARGV: the age at which decisions move, and the longest window that is too short, in microseconds.
-- Replies whether there are buckets to move, or many to strike off; and how many recalls are to be
-- answered, and units to be erased.
local MANY = 100
local listed = redis.call('ZRANGE', KEYS[2], '-inf', digits(clock_us() - ARGV[1]), 'BYSCORE', 'LIMIT', 0, MANY)
local is_due = #listed == MANY
for _, bucket in ipairs(listed) do
  is_due = is_due or tonumber(bucket:match('%d+$')) > tonumber(ARGV[2])
end
return { is_due and 1 or 0, redis.call('LLEN', KEYS[3]), redis.call('HLEN', KEYS[4]) }
