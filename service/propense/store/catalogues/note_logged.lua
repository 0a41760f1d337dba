#!lua flags=allow-oom
-- Notes the revision through which the log has a catalogue's changes.  KEYS: its meta.  ARGV: that.
return redis.call('EXISTS', KEYS[1]) == 1 and redis.call('HSET', KEYS[1], 'logged', ARGV[1])
