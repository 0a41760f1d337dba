#!lua flags=allow-oom
-- Takes an erased unit out of its shard's active units, and counts that, for the retrievers to see.
-- KEYS: the shard's meta hash, and its active units.  ARGV: the unit's digest.
return redis.call('ZREM', KEYS[2], ARGV[1]) == 1 and redis.call('HINCRBY', KEYS[1], 'erasures', 1) or 0
